package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	gonanoid "github.com/matoous/go-nanoid/v2"
	"github.com/oklog/ulid/v2"
	"go.jetify.com/typeid"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

type (
	ulidRow struct {
		ID string `gorm:"size:26" idgen:"ulid"`
		Payload
	}
	typeIDRow struct {
		ID string `gorm:"size:31" idgen:"typeid,prefix=user"`
		Payload
	}
	nanoIDRow struct {
		ID string `gorm:"size:21" idgen:"nanoid"`
		Payload
	}
	nanoIDHookRow uuidHookRow
	ulidHookRow   uuidHookRow
	typeIDHookRow uuidHookRow

	invoice struct {
		ID       int64
		TenantID int64  `gorm:"uniqueIndex:number"`
		Number   string `gorm:"size:32;uniqueIndex:number" idgen:"gapless,prefix=invoice,scope=TenantID,format=INV-<yyyy>-%06d"`
	}
	receipt struct {
		ID       int64
		TenantID int64  `gorm:"uniqueIndex:receipt"`
		Number   string `gorm:"size:32;uniqueIndex:receipt" idgen:"segment,prefix=receipt,scope=TenantID,format=R-<yyyyMMdd>-%06d"`
	}
	hookInvoice struct {
		ID       int64
		TenantID int64  `gorm:"uniqueIndex:hooked"`
		Number   string `gorm:"size:32;uniqueIndex:hooked"`
	}
	hookCounter struct {
		TenantID, Year int64 `gorm:"primaryKey;autoIncrement:false"`
		Issued         int64
	}

	segmentAccount struct {
		ID    int64 `idgen:"segment"`
		Login int64 `gorm:"unique"`
	}
	presetAccount struct {
		ID    int64
		Login int64 `gorm:"unique"`
	}
)

func (r *ulidHookRow) BeforeCreate(*gorm.DB) error {
	id, err := ulid.New(ulid.Now(), rand.Reader)
	r.ID = id.String()
	return err
}

func (r *typeIDHookRow) BeforeCreate(*gorm.DB) error {
	id, err := typeid.WithPrefix("user")
	r.ID = id.String()
	return err
}

func (r *nanoIDHookRow) BeforeCreate(*gorm.DB) (err error) {
	r.ID, err = gonanoid.New()
	return err
}

// BeforeCreate is the hook that people write for a gapless number. Its counters exist already.
func (r *hookInvoice) BeforeCreate(tx *gorm.DB) error {
	var counter hookCounter
	const where = "tenant_id = ? AND year = ?"
	year := time.Now().Year()
	if err := tx.Clauses(clause.Locking{Strength: "UPDATE"}).Take(&counter, where, r.TenantID, year).Error; err != nil {
		return err
	}
	r.Number = fmt.Sprintf("INV-%d-%06d", year, counter.Issued+1)
	return tx.Model(&hookCounter{}).Where(where, r.TenantID, year).Update("issued", counter.Issued+1).Error
}

const mostTenants = 10_000

// inTurn returns what gives rows their tenants, one after the other.
func inTurn[T any](tenants int64, field func(*T) *int64) func(*T) {
	return func(row *T) { *field(row) = presets.Add(1) % tenants }
}

// numbers returns the rows for gapless numbers, scopes and dates.
func (s stores) numbers() (rows []row) {
	ours, theirs := s.database(nil, "", &invoice{}, &receipt{}), s.database(nil, "", &hookInvoice{}, &hookCounter{})
	ids := idgen.New(gapless.New(ours), segment.New(s.sql.NewDatabase(&t).Open(&t)))
	t.Cleanup(func() { _ = ids.Close() })
	counters := make([]hookCounter, mostTenants)
	for i := range counters {
		counters[i] = hookCounter{TenantID: int64(i), Year: int64(time.Now().Year())}
	}
	check(errors.Join(ours.Use(ids), theirs.Create(counters).Error))
	for _, c := range []struct {
		work                   string
		goal                   float64
		callers, rows, tenants int
	}{
		{"one row", 1.1, 1, 1, 1}, {"one row, 16 callers", 1.1, 16, 1, 1}, {"1,000 rows", 10, 1, 1000, 1},
		{"1,000 rows in 1,000 scopes", 0, 1, 1000, 1000}, {"10,000 rows in 10,000 scopes", 0, 1, mostTenants, mostTenants},
	} {
		tenants := int64(c.tenants)
		hook := together(c.callers, create(theirs, c.rows, inTurn(tenants, func(r *hookInvoice) *int64 { return &r.TenantID })))
		rows = append(rows, row{"`gapless`, " + c.work, "a hook with SELECT FOR UPDATE", c.goal, c.callers * c.rows,
			together(c.callers, create(ours, c.rows, inTurn(tenants, func(r *invoice) *int64 { return &r.TenantID }))), hook})
		rows = append(rows, row{"`segment` by scope and day, " + c.work, "the same hook", 0, c.callers * c.rows,
			together(c.callers, create(ours, c.rows, inTurn(tenants, func(r *receipt) *int64 { return &r.TenantID }))), hook})
	}
	return rows
}

// upserts returns the rows for upserts of new rows on a table with a second unique index.
func (s stores) upserts(ids *idgen.Plugin) (rows []row) {
	open := func(ids *idgen.Plugin, model any) *gorm.DB {
		return s.database(ids, s.largeStatements(), model).Clauses(clause.OnConflict{DoNothing: true}).Session(&gorm.Session{})
	}
	ours, theirs := open(ids, &segmentAccount{}), open(nil, &presetAccount{})
	for _, n := range []int{1, 100, 100_000} {
		rows = append(rows, row{fmt.Sprintf("Upsert of %d new `segment` rows", n), "keys already set", 0.85, n,
			emptied(ours, "segment_accounts", n, create(ours, n, func(r *segmentAccount) { r.Login = presets.Add(1) })),
			emptied(theirs, "preset_accounts", n, create(theirs, n, func(r *presetAccount) { r.ID, r.Login = presets.Add(1), presets.Add(1) }))})
	}
	return rows
}

// emptied empties a table before each large round, or it would outgrow the buffer pool.
func emptied(db *gorm.DB, table string, rows int, s side) side {
	return func(n int) func() {
		if rows > 100 {
			check(db.Exec("TRUNCATE " + table).Error)
		}
		return s(n)
	}
}

// encodings returns the rows for ULIDs, TypeIDs and Nano IDs.
func encodings(ours, theirs *gorm.DB) (rows []row) {
	for n, goal := range []float64{0, 1.4} {
		size := []int{1, 1000}[n]
		rows = append(rows,
			row{fmt.Sprintf("Dry-run `Create` of %d `ulid` rows", size), "a hook that calls oklog/ulid", goal, size, create[ulidRow](ours, size, nil), create[ulidHookRow](theirs, size, nil)},
			row{fmt.Sprintf("Dry-run `Create` of %d `typeid` rows", size), "a hook that calls jetify's typeid", goal, size, create[typeIDRow](ours, size, nil), create[typeIDHookRow](theirs, size, nil)},
			row{fmt.Sprintf("Dry-run `Create` of %d `nanoid` rows", size), "a hook that calls matoous/go-nanoid", goal, size, create[nanoIDRow](ours, size, nil), create[nanoIDHookRow](theirs, size, nil)})
	}
	return rows
}

// flakes returns a sequence of a snowflake layout.
func (s stores) flakes(layout snowflake.Layout) *idgen.Sequence {
	ids := idgen.New(snowflake.Config{Layout: layout}.New(s.sql.NewDatabase(&t).Open(&t)))
	t.Cleanup(func() { _ = ids.Close() })
	return must(ids.Sequence("snowflake"))
}

// cold prints how long the first use of something takes.
func (s stores) cold() {
	header("Work", "Time")
	db := s.database(nil, "", &invoice{}, &receipt{})
	ids := idgen.New(gapless.New(db), segment.New(db))
	t.Cleanup(func() { _ = ids.Close() })
	check(db.Use(ids))
	for _, n := range []int{1, 1000, mostTenants} {
		for i, work := range []side{
			create(db, n, func(r *invoice) { r.TenantID = presets.Add(1) }), create(db, n, func(r *receipt) { r.TenantID = presets.Add(1) }),
		} {
			if name := fmt.Sprintf("`%s`, a create with new scopes: %d", []string{"gapless", "segment"}[i], n); selected.MatchString(name) {
				line(name, duration(pace{rounds: 3}.cost(work)))
			}
		}
	}
	for _, tables := range []int{1024, 10_240} {
		work := fmt.Sprintf("The first create of a process beside %d shard tables", tables)
		if !selected.MatchString(work) {
			continue
		}
		d := s.sql.NewDatabase(&t)
		admin := d.Open(&t)
		for i := range tables {
			check(admin.Exec(fmt.Sprintf("CREATE TABLE segment_rows_%d (id BIGINT PRIMARY KEY, user_id BIGINT, note VARCHAR(40))", i)).Error)
		}
		line(work, duration(pace{rounds: 5}.cost(func(int) func() {
			db := d.Open(&t)
			ids := idgen.Config{Timeout: time.Minute}.New(segment.New(db))
			t.Cleanup(func() { _ = ids.Close() })
			check(db.Use(ids))
			return func() { check(db.Table("segment_rows_0").Create(&segmentRow{}).Error) }
		})))
	}
}
