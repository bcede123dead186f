// Package idgen is a GORM plugin that fills in keys and numbers. Rows in any number of sharded tables
// get keys that never collide, and invoices get numbers without gaps. Tag a field, and add the plugin
// to each database:
//
//	type Order struct {
//		ID     int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=order"`
//		UserID int64
//	}
//
//	ids := idgen.New(segment.New(db))
//	defer ids.Close()
//	err := db.Use(ids)
//	err = db.Create(&order).Error
//
// Empty keys are filled in every way that GORM creates rows. A key that the caller set is never
// changed. After a failed create, the keys that idgen filled are empty again.
//
// # Shards, drafts and start-up
//
// A model that implements [ShardTabler] sends each row to its own table:
//
//	func (o Order) ShardTableName() string {
//		return fmt.Sprintf("orders_%02d", o.ID%16)
//	}
//
// [Fill] sets keys before a create. [AssignKeys] numbers rows that are already stored, such as drafts,
// and [PeekNumber] previews the next gapless number. [RaiseCounter] continues another system's numbers.
//
// At start-up, [Validate] checks the tags and [Plugin.Ready] checks the stores.
//
// # Strategies
//
// The first word of a tag is its strategy. Most remember what they have given out on a server, their
// store. Those are in the packages under strategies, and must be passed to [New]:
//
//	segment     1, 2, 3, ... from cached blocks; the one to take by default
//	gapless     exactly 1 to n, in the transaction of the row
//	snowflake   keys that sort by time, made locally
//	redis       keys in order across processes
//	ticket      1, 2, 3, ... in order across processes
//
// Every plugin also has these, which need no store:
//
//	uuid, ulid  128-bit keys that by default sort by time
//	typeid      a prefix and a UUID, as in user_01h455vb4pex5vsknk084sn02q
//	nanoid      short random text, as in cus_7Kq2mXw9RtB4nH
//
// # Options
//
// A tag is "strategy,option=value,...". Semicolons, colons, capitals and spaces mean the same as
// the clean form, and "-" turns a tag off.
//
//	prefix=order     names the sequence (only for typeid and nanoid is it text in the key)
//	step=N           1 keeps keys in order across processes; more caches blocks of at least N
//	start=N, end=N   the first and the last key of a counter
//	format=ORD-%08d  the text of a number in a string field; format=hex for a UUID
//	shard=UserID,shards=16
//	                 key % 16 == UserID % 16
//	scope=TenantID   a counter for each value of that field (gapless and segment)
//	scope=TenantID+Series, scope=@schema
//	                 for each combination, or each schema of the table
//	format=INV-<yyyy>-%06d, reset=year, at=IssuedAt, zone=Europe/Berlin
//	                 a counter for each year, month or day (gapless and segment)
//	yearstart=04-01  a fiscal year, printed as in <yyyy>-<yy+1>
//	assign=manual    a create leaves the field empty, and AssignKeys fills it
//	mode=M           counter or incr, for redis
//	version=V        the UUID's version: 1, 3, 4, 5 or 7 (the default)
//	from=Field,namespace=url
//	                 what versions 3 and 5 hash
//	size=14,alphabet=base58
//	                 the number and the set of random characters, for nanoid
//
// Keys are unique within one strategy, mode and prefix, whatever their table or model. With a scope
// or a date, they are unique within that scope and period.
//
// Keys are filled before the BeforeCreate hooks, so a hook that copies its row copies the key too.
// Gapless keys, and those that depend on a field or a date, are filled just before the INSERT.
//
// # Waiting and errors
//
// A caller waits for a store no longer than its context allows, or five seconds if that has no
// deadline. Then it gets [ErrUnavailable] with the cause, and no row is inserted.
//
// For unit tests, see package idgentest. The manual is in the docs directory of the repository.
package idgen
