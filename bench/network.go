package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

type (
	scopedRow struct {
		TenantID int64 `gorm:"primaryKey;autoIncrement:false"`
		Number   int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=scoped,scope=TenantID"`
	}
	draft struct {
		ID       int64   `gorm:"autoIncrement:false"`
		TenantID int64   `gorm:"uniqueIndex:posted"`
		Number   *string `gorm:"size:32;uniqueIndex:posted" idgen:"gapless,prefix=posted,scope=TenantID,format=INV-<yyyy>-%06d,assign=manual"`
	}
	keyedInvoice struct {
		ID       int64  `gorm:"autoIncrement:false" idgen:"segment"`
		TenantID int64  `gorm:"uniqueIndex:keyed"`
		Number   string `gorm:"size:32;uniqueIndex:keyed" idgen:"gapless,prefix=keyed,scope=TenantID,format=INV-<yyyy>-%06d"`
	}
	routedRow struct {
		ID int64 `gorm:"autoIncrement:false" idgen:"segment,prefix=routed"`
		Payload
	}
)

const shardCount = 16

func (r routedRow) ShardTableName() string { return fmt.Sprintf("routed_rows_%02d", r.ID%shardCount) }

// remoteDatabase returns a database with the tables of models, and with 1 ms added to each request.
func (s stores) remoteDatabase(models ...any) *gorm.DB {
	proxy := testenv.StartProxy(&t, s.sql.Addr)
	db := s.sql.NewDatabase(&t).At(proxy.Addr).Open(&t)
	testenv.Pool(&t, db).SetMaxIdleConns(64)
	check(db.AutoMigrate(models...))
	proxy.Delay(time.Millisecond)
	cancellable, cancel := context.WithCancel(ctx)
	t.Cleanup(cancel)
	return db.WithContext(cancellable)
}

func usePlugin(db *gorm.DB, list ...strategies.Strategy) {
	ids := idgen.New(list...)
	t.Cleanup(func() { _ = ids.Close() })
	check(db.Use(ids))
}

// createInTransaction is create of one row, each inside db.Transaction.
func createInTransaction[T any](db *gorm.DB) side {
	return repeat(func() { check(db.Transaction(func(tx *gorm.DB) error { return tx.Create(new(T)).Error })) })
}

// postDrafts is the side that stores rowCount drafts, and times only post.
func postDrafts(db *gorm.DB, rowCount int, post func([]draft) error) side {
	return func(n int) func() {
		drafts := make([]draft, n*rowCount)
		for i := range drafts {
			drafts[i].ID = presets.Add(1)
		}
		check(db.Create(drafts).Error)
		return func() {
			for batch := range slices.Chunk(drafts, rowCount) {
				check(post(batch))
			}
		}
	}
}

func postWithHook(db *gorm.DB, drafts []draft) error {
	return db.Transaction(func(tx *gorm.DB) error {
		for i := range drafts {
			numbered := hookInvoice{TenantID: drafts[i].TenantID}
			if err := cmp.Or(numbered.BeforeCreate(tx), tx.Model(&drafts[i]).Update("number", numbered.Number).Error); err != nil {
				return err
			}
		}
		return nil
	})
}

// createInShards returns a create of 1,000 rows that ShardTableName routes, and one of rows that are grouped by hand.
func createInShards(ours, theirs *gorm.DB) (routed, grouped side) {
	for id := range int64(shardCount) {
		table := routedRow{ID: id}.ShardTableName()
		check(errors.Join(ours.Table(table).AutoMigrate(&routedRow{}), theirs.Table(table).AutoMigrate(&routedRow{})))
	}
	return create[routedRow](ours, 1000, nil), func(n int) func() {
		var groups [][]routedRow
		for range n {
			byTable := make([][]routedRow, shardCount)
			for range 1000 {
				id := presets.Add(1)
				byTable[id%shardCount] = append(byTable[id%shardCount], routedRow{ID: id})
			}
			groups = append(groups, byTable...)
		}
		return func() {
			for byTable := range slices.Chunk(groups, shardCount) {
				check(theirs.Transaction(func(tx *gorm.DB) (err error) {
					for _, rows := range byTable {
						err = cmp.Or(err, tx.Table(rows[0].ShardTableName()).Create(&rows).Error)
					}
					return err
				}))
			}
		}
	}
}

// createInScopes returns 1,000 concurrent creates on loopback: each in a new scope, and each in a known one.
func (s stores) createInScopes() (inNew, inKnown side) {
	const callerCount = 1000
	db := s.database(nil, "", &scopedRow{})
	testenv.Pool(&t, db).SetMaxOpenConns(32)
	usePlugin(db, segment.New(db))
	return together(callerCount, create(db, 1, func(r *scopedRow) { r.TenantID = callerCount + presets.Add(1) })),
		together(callerCount, create(db, 1, inTurn(callerCount, func(r *scopedRow) *int64 { return &r.TenantID })))
}

// network prints real creates with a cancellable context and 1 ms to each server.
func (s stores) network() {
	ours := s.remoteDatabase(&redisRow{}, &segmentRow{}, &scopedRow{}, &invoice{}, &keyedInvoice{}, &draft{})
	theirs := s.remoteDatabase(&incrHookRow{}, &plainRow{}, &scopedRow{}, &hookInvoice{}, &hookCounter{}, &draft{})
	check(theirs.Create(&hookCounter{Year: int64(time.Now().Year())}).Error)
	toRedis := testenv.StartProxy(&t, s.redis.Addr)
	toRedis.Delay(time.Millisecond)
	rdb := testenv.RedisClient(&t, toRedis.Addr)
	usePlugin(ours, redisid.New(rdb), segment.New(ours), gapless.New(ours))

	const hook, scopeCount = "a hook with SELECT FOR UPDATE", 16
	inScopes := inTurn(scopeCount, func(r *scopedRow) *int64 { return &r.TenantID })
	presetScoped := func(r *scopedRow) { r.Number, r.TenantID = presets.Add(1), presets.Load()%scopeCount }
	skipConflicts := func(db *gorm.DB) *gorm.DB {
		return db.Clauses(clause.OnConflict{DoNothing: true}).Session(&gorm.Session{})
	}
	assignKeys := func(drafts []draft) error { return idgen.AssignKeys(ours, drafts) }
	assignByHook := func(drafts []draft) error { return postWithHook(theirs, drafts) }
	localOurs := s.database(nil, "")
	usePlugin(localOurs, segment.New(localOurs))
	routed, grouped := createInShards(ours, theirs)
	localRouted, localGrouped := createInShards(localOurs, s.database(nil, ""))
	inNewScopes, inKnownScopes := s.createInScopes()

	header("Work", "Against", "Ours", "Theirs", "Ratio")
	for _, r := range []struct {
		work, against string
		rounds        int
		ours, theirs  side
	}{
		{"One `redis` row", "a hook that calls INCR", 21, create[redisRow](ours, 1, nil), create(theirs, 1, func(r *incrHookRow) { r.client = rdb })},
		{"One `segment` row", "preset", 21, create[segmentRow](ours, 1, nil), create(theirs, 1, preset)},
		{"One scoped `segment` row", "preset", 21, create[scopedRow](ours, 1, nil), create(theirs, 1, presetScoped)},
		{"100 scoped `segment` rows in 16 scopes", "preset", 21, create(ours, 100, inScopes), create(theirs, 100, presetScoped)},
		{"8 callers on one `segment` scope", hook, 15, together(8, create[scopedRow](ours, 1, nil)), together(8, create[hookInvoice](theirs, 1, nil))},
		{"One `gapless` row", hook, 21, create[invoice](ours, 1, nil), create[hookInvoice](theirs, 1, nil)},
		{"One `gapless` row as an upsert", hook, 21, create[keyedInvoice](skipConflicts(ours), 1, nil), create[hookInvoice](skipConflicts(theirs), 1, nil)},
		{"The same with an auto-increment key", hook, 21, create[invoice](skipConflicts(ours), 1, nil), create[hookInvoice](skipConflicts(theirs), 1, nil)},
		{"One `gapless` row inside `db.Transaction`", hook, 21, createInTransaction[invoice](ours), createInTransaction[hookInvoice](theirs)},
		{"The same, 8 callers on one counter", hook, 15, together(8, createInTransaction[invoice](ours)), together(8, createInTransaction[hookInvoice](theirs))},
		{"`AssignKeys` of one draft", "that hook and an UPDATE", 21, postDrafts(ours, 1, assignKeys), postDrafts(theirs, 1, assignByHook)},
		{"`AssignKeys` of 1,000 drafts", "the same for each row", 1, postDrafts(ours, 1000, assignKeys), postDrafts(theirs, 1000, assignByHook)},
		{"1,000 rows into 16 tables", "preset, grouped by hand", 15, routed, grouped},
		{"The same on loopback", "preset, grouped by hand", 21, localRouted, localGrouped},
		{"1,000 goroutines, each with a new scope, on loopback", "known scopes", 5, inNewScopes, inKnownScopes},
	} {
		if selected.MatchString(r.work) {
			ratio, oursNs, theirsNs := pace{r.rounds, 100 * time.Millisecond}.compare(r.ours, r.theirs)
			line(r.work, r.against, duration(oursNs), duration(theirsNs), fmt.Sprintf("%.2f", ratio))
		}
	}
}
