package gapless_test

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

// A Draft gets its number when it is posted.
type Draft struct {
	ID       int64 `gorm:"autoIncrement:false" idgen:"segment,prefix=draft"`
	OwnerID  *int64
	TenantID int64 `gorm:"uniqueIndex:draft_number"`
	IssuedAt time.Time
	Number   *string `gorm:"size:32;uniqueIndex:draft_number" idgen:"gapless,prefix=draft,scope=TenantID,format=INV-<yyyy>-%06d,at=IssuedAt,assign=manual"`
	Label    string
	Note     string

	onAssign func(tx *gorm.DB) error
}

func (d *Draft) AfterAssign(tx *gorm.DB) error {
	d.Label = fmt.Sprint(d.TenantID, "/", *d.Number)
	if d.onAssign != nil {
		return d.onAssign(tx)
	}
	return nil
}

type DraftOwner struct {
	ID     int64
	Drafts []Draft `gorm:"foreignKey:OwnerID"`
}

func newDraft(tenantID int64) Draft { return Draft{TenantID: tenantID, IssuedAt: in2027} }

func (f fixture) createDrafts(tenantIDs ...int64) (drafts []Draft) {
	f.Helper()
	for _, tenantID := range tenantIDs {
		drafts = append(drafts, newDraft(tenantID))
	}
	f.ok(f.db.Create(&drafts))
	return drafts
}

func (f fixture) listLabels() []string { return f.pluck("drafts WHERE number IS NOT NULL", "label") }

func onDrafts(t *testing.T, test func(fixture)) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&DraftOwner{}, &Draft{})
		test(f)
	})
}

func TestCreatesLeaveAManualFieldNull(t *testing.T) {
	onDrafts(t, func(f fixture) {
		f.ok(f.db.Create(&[]Draft{newDraft(1), {TenantID: 1, IssuedAt: in2027, Number: new("")}}))
		f.ok(f.db.Create(&DraftOwner{Drafts: []Draft{newDraft(1), newDraft(1)}}))
		f.ok(f.db.Save(&[]Draft{newDraft(1)}))
		f.ok(f.db.Model(&Draft{}).Create(map[string]any{"tenant_id": 1, "issued_at": in2027, "number": ""}))
		require.Len(f, f.pluck("drafts WHERE number IS NULL AND COALESCE(label, '') = ''", "id"), 6)

		imported := newDraft(1)
		imported.Number = new(number(7))
		f.ok(f.db.Create(&imported))
		draft := f.createDrafts(1)[0]
		require.NoError(f, idgen.AssignKeys(f.db, &draft))
		require.Equal(f, []string{"1/" + number(7), "1/" + number(8)}, f.listLabels())
	})
}

func TestAssignKeysNumbersEachStoredRowOnce(t *testing.T) {
	onDrafts(t, func(f fixture) {
		drafts := f.createDrafts(1, 2, 1)
		partial := Draft{ID: drafts[2].ID, Note: "unsaved"}
		require.NoError(f, idgen.AssignKeys(f.db, &partial))
		require.Equal(f, Draft{ID: drafts[2].ID, Note: "unsaved", Number: new(number(1)), Label: "1/" + number(1)}, partial)

		drafts = append(drafts, drafts[0])
		for range 2 {
			require.NoError(f, idgen.AssignKeys(f.process().db, drafts))
		}
		for i, expected := range []int{2, 1, 1, 2} {
			require.Equal(f, number(expected), *drafts[i].Number)
		}
		require.Equal(f, []string{"1/" + number(1), "1/" + number(2), "2/" + number(1)}, f.listLabels())
		require.Empty(f, f.pluck("drafts WHERE note <> ''", "id"))
	})
}

func TestAssignKeysRefusesInvalidValues(t *testing.T) {
	onDrafts(t, func(f fixture) {
		id := f.createDrafts(1)[0].ID
		require.ErrorIs(f, idgen.AssignKeys(f.db, []Draft{{ID: id}, {ID: id + 1}}), gorm.ErrRecordNotFound)
		require.ErrorIs(f, idgen.AssignKeys(f.db, &Draft{}), gorm.ErrPrimaryKeyRequired)
		require.ErrorIs(f, idgen.AssignKeys(f.db, Draft{ID: id}), gorm.ErrInvalidValue)
		require.ErrorIs(f, idgen.AssignKeys(f.db, &Draft{ID: id}, "Note"), gorm.ErrInvalidField)
		require.ErrorIs(f, idgen.AssignKeys(f.db, &Invoice{ID: id}), gorm.ErrInvalidField)
		require.Error(f, idgen.AssignKeys(f.db, nil))
		require.Error(f, idgen.AssignKeys(f.db, (*Draft)(nil)))
		require.Error(f, idgen.AssignKeys(f.db, []*Draft{nil}))
		require.NoError(f, idgen.AssignKeys(f.db, []Draft{}))
		for _, unsaved := range []Draft{{ID: id, TenantID: 2}, {ID: id, IssuedAt: in2026}} {
			value := unsaved
			require.ErrorContains(f, idgen.AssignKeys(f.db, &value), "save it first")
			require.Equal(f, unsaved, value)
		}
		require.Empty(f, f.listLabels())
		require.NoError(f, idgen.AssignKeys(f.db, &Draft{ID: id, IssuedAt: in2027.AddDate(0, 1, 0)}))
		require.Equal(f, []string{"1/" + number(1)}, f.listLabels())
	})
}

func TestUpdatesNeverWriteAManualField(t *testing.T) {
	onDrafts(t, func(f fixture) {
		drafts := f.createDrafts(1, 1)
		stale, rolledBack := drafts[0], &drafts[1]
		require.NoError(f, idgen.AssignKeys(f.db, &drafts[0]))
		require.ErrorIs(f, f.db.Transaction(func(tx *gorm.DB) error { return cmp.Or(idgen.AssignKeys(tx, rolledBack), errRollback) }), errRollback)
		copied := *rolledBack
		for _, db := range []*gorm.DB{f.db, f.process().db} { // the second has seen no create
			f.ok(db.Model(&stale).Update("number", "x"))
			for _, value := range []any{&stale, &stale, &[]Draft{stale}, &copied, &[]Draft{copied}, rolledBack} {
				f.ok(db.Save(value))
			}
			f.ok(db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "id"}}, DoUpdates: clause.AssignmentColumns([]string{"number", "note"})}).Create(&copied))
		}
		require.Equal(f, []string{number(1)}, f.pluck("drafts WHERE number IS NOT NULL", "number"))
		require.Equal(f, []string{"1"}, f.pluck("idgen_counters", "last_number"))
	})
}

func TestUpsertOfAStoredRowLocksNoCounter(t *testing.T) {
	t.Parallel()
	on(t, testenv.Servers, func(f fixture) {
		f.migrate(&DraftOwner{}, &Draft{})
		drafts := f.createDrafts(1, 1, 1)
		require.NoError(f, idgen.AssignKeys(f.db, &drafts[0]))
		ctx, cancel := context.WithTimeout(f.Context(), 30*time.Second)
		defer cancel()
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			return cmp.Or(idgen.AssignKeys(tx, &drafts[2]), f.db.WithContext(ctx).Save(drafts[:2]).Error)
		}))
	})
}

func TestErrorOfAfterAssignTakesTheNumbersBack(t *testing.T) {
	onDrafts(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		drafts := f.createDrafts(1, 1)
		drafts[1].onAssign = func(tx *gorm.DB) error { return cmp.Or(tx.Create(new(invoice(1))).Error, errRollback) }
		require.ErrorIs(f, idgen.AssignKeys(f.db, drafts), errRollback)
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			require.ErrorIs(f, idgen.AssignKeys(tx, drafts), errRollback)
			return nil
		}))
		drafts[1].onAssign = func(*gorm.DB) error { panic("in the hook") }
		require.Panics(f, func() { _ = idgen.AssignKeys(f.db, drafts) })
		require.Nil(f, drafts[0].Number)
		require.Empty(f, drafts[0].Label)

		require.NoError(f, idgen.AssignKeys(f.db, &drafts[0]))
		require.Equal(f, []string{"1/" + number(1)}, f.listLabels())
		require.Equal(f, number(1), f.next(invoice(1)))
	})
}

// A Coupon derives its code from two keys that a create gives it.
type Coupon struct {
	ID     int64  `gorm:"autoIncrement:false" idgen:"segment,prefix=coupon"`
	Number int64  `idgen:"gapless,prefix=coupon"`
	Email  string `gorm:"size:20;unique"`
	Code   string
}

func (v *Coupon) AfterAssign(*gorm.DB) error {
	v.Code = fmt.Sprint(v.ID, "-", v.Number)
	switch v.Email {
	case "error":
		return errRollback
	case "renumber":
		v.Number++
	}
	return nil
}

func TestAfterAssignRunsInCreates(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Coupon{})
		f.ok(f.db.Create(&Coupon{Email: "a"}))
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			require.ErrorIs(f, tx.Create(&Coupon{Email: "error"}).Error, errRollback)
			require.ErrorContains(f, tx.Create(&Coupon{Email: "renumber"}).Error, "has changed the key")
			return nil
		}))
		coupons := []Coupon{{Email: "a"}, {Email: "b"}}
		f.ok(f.db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "email"}}, UpdateAll: true}).Create(&coupons))
		require.Equal(f, []string{"1-1", fmt.Sprint(coupons[1].ID, "-2")}, f.pluck("coupons", "code"))
	})
}

func TestConcurrentPostsWithRetriesKeepOneToN(t *testing.T) {
	t.Parallel()
	const writerCount, draftCount = 4, 60
	forEachSeed(t, testenv.All, func(f fixture, baseSeed uint64) {
		f.migrate(&DraftOwner{}, &Draft{})
		tenantIDs := make([]int64, draftCount)
		for i := range tenantIDs {
			tenantIDs[i] = int64(i % 3)
		}
		drafts, dbs := f.createDrafts(tenantIDs...), []*gorm.DB{f.process().db, f.process().db}
		var writers sync.WaitGroup
		var seen sync.Map
		for seed := range uint64(writerCount) {
			writers.Go(func() {
				random := rand.New(rand.NewPCG(baseSeed+seed, 2))
				for range 20 {
					created := newDraft(random.Int64N(3))
					posted := []*Draft{new(drafts[random.IntN(draftCount)]), &created, new(drafts[random.IntN(draftCount)])}
					err := errRollback
					for isRetryable(err) {
						err = dbs[seed%2].Transaction(func(tx *gorm.DB) error {
							if err := tx.Save(&created).Error; err != nil {
								return err
							}
							if err := idgen.AssignKeys(tx, posted); err != nil || random.IntN(3) > 0 {
								return err
							}
							return errRollback
						})
					}
					if !assert.NoError(f, err) {
						return
					}
					for _, draft := range posted {
						first, _ := seen.LoadOrStore(draft.ID, *draft.Number)
						assert.Equal(f, first, *draft.Number)
					}
				}
			})
		}
		writers.Wait()
		counts := map[string]int{}
		for _, label := range f.listLabels() {
			tenant, _, _ := strings.Cut(label, "/")
			counts[tenant]++
			require.Equal(f, tenant+"/"+number(counts[tenant]), label)
		}
		require.Greater(f, counts["0"]+counts["1"]+counts["2"], writerCount*20)
	})
}

func TestAssignKeysBackfillsAnyStrategy(t *testing.T) {
	t.Parallel()
	type Legacy struct {
		Region   string        `gorm:"primaryKey;size:8"`
		ID       uint          `gorm:"primaryKey;autoIncrement:false"`
		PublicID *uuid.UUID    `gorm:"size:36" idgen:"uuid"`
		Serial   sql.NullInt64 `idgen:"segment,prefix=legacy"`
		Position int32         `idgen:"gapless,prefix=legacy,scope=Region"`
	}
	const rowCount = 1200
	onAll(t, func(f fixture) {
		table := func(db *gorm.DB) *gorm.DB { return db.Table("legacy_rows") }
		require.NoError(f, table(f.db).AutoMigrate(&Legacy{}))
		rows := make([]Legacy, rowCount)
		for i := range rows {
			rows[i] = Legacy{Region: fmt.Sprint(i % 2), ID: uint(i + 1)}
		}
		rows[0].Serial = sql.NullInt64{Int64: 50, Valid: true}
		f.ok(table(f.Open(f.T)).Create(&rows))
		require.NoError(f, idgen.AssignKeys(f.db.Scopes(table), &rows, "PublicID", "serial", "Position"))
		var stored []Legacy
		f.ok(table(f.db).Order("id").Find(&stored))
		require.Equal(f, rows, stored)
		require.Len(f, f.pluck("legacy_rows WHERE serial >= 50", "DISTINCT serial"), rowCount)
		require.Len(f, f.pluck("legacy_rows", "DISTINCT public_id"), rowCount)
		require.EqualValues(f, rowCount/2, rows[rowCount-1].Position)
	})
}

func TestManualFieldMustBeNullableInAUniqueIndex(t *testing.T) {
	t.Parallel()
	type Declared struct {
		ID     int64
		Number string `gorm:"unique" idgen:"gapless,prefix=a,assign=manual"`
	}
	type Undeclared struct {
		ID     int64
		Number int64 `idgen:"gapless,prefix=b,assign=manual"`
	}
	type Primary struct {
		ID *int64 `idgen:"segment,assign=manual"`
	}
	type Misspelled struct {
		Key *string `idgen:"uuid,assign=later"`
	}
	onAll(t, func(f fixture) {
		for _, model := range []any{&Declared{}, &Primary{}, &Misspelled{}} {
			require.ErrorIs(f, idgen.Validate(f.db, model), idgen.ErrInvalidTag)
		}
		f.migrate(&Undeclared{})
		f.ok(f.db.Exec("CREATE UNIQUE INDEX undeclared_number ON undeclareds (number)"))
		require.ErrorIs(f, f.db.Create(&Undeclared{}).Error, idgen.ErrInvalidTag)
	})
}

func TestPeekNumberWritesNothing(t *testing.T) {
	onDrafts(t, func(f fixture) {
		peek := func(db *gorm.DB, draft Draft) string {
			next, err := idgen.PeekNumber(db, draft, "Number")
			require.NoError(f, err)
			return next
		}
		f.ok(f.Open(f.T).Create(&Draft{ID: 1, TenantID: 1, IssuedAt: in2027, Number: new(number(4))}))
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			require.Equal(f, number(5), peek(tx, newDraft(1)))
			return tx.Exec("SELECT 1").Error
		}))
		require.Equal(f, "INV-2026-000001", peek(f.db, Draft{TenantID: 1, IssuedAt: in2026}))
		require.False(f, f.db.Migrator().HasTable("idgen_counters"))

		drafts := f.createDrafts(1, 1)
		require.Equal(f, number(5), peek(f.db, Draft{ID: drafts[0].ID}))
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			require.NoError(f, idgen.AssignKeys(tx, &drafts[0]))
			require.Equal(f, number(6), peek(tx, drafts[1]))
			require.Equal(f, number(5), peek(f.db, drafts[1]), "the lock on the counter does not block it")
			return nil
		}))
		require.Equal(f, number(5), peek(f.db, Draft{ID: drafts[0].ID}))
		_, err := idgen.PeekNumber(f.db, &drafts[1], "ID")
		require.ErrorIs(f, err, gorm.ErrInvalidField)
	})
}

func TestRaiseCounterNeverLowersOne(t *testing.T) {
	onDrafts(t, func(f fixture) {
		f.ok(f.Open(f.T).Create(&Draft{ID: 40, TenantID: 1, IssuedAt: in2027, Number: new(number(30))}))
		for tenantID, numbers := range map[int64][]int{1: {10}, 2: {500, 20}} {
			for _, n := range numbers {
				require.NoError(f, idgen.RaiseCounter(f.db, Draft{TenantID: tenantID, Number: new(number(n))}, "Number"))
			}
		}
		require.NoError(f, idgen.RaiseCounter(f.db, &Draft{ID: 9000}, "ID"))
		other := f.process()
		drafts := other.createDrafts(1, 2)
		require.Greater(f, drafts[0].ID, int64(9000))
		require.NoError(f, idgen.AssignKeys(other.db, drafts))
		require.Equal(f, []string{number(31), number(501)}, []string{*drafts[0].Number, *drafts[1].Number})
		for _, invalid := range []*string{nil, new("500")} {
			require.ErrorIs(f, idgen.RaiseCounter(f.db, &Draft{TenantID: 1, Number: invalid}, "Number"), gorm.ErrInvalidData)
		}
	})
}

// A SelfPosting is posted by its own hook.
type SelfPosting struct {
	ID      int64
	Number  *int64 `idgen:"gapless,prefix=self,assign=manual"`
	Preview string `gorm:"-"`
	Filled  Coupon `gorm:"-"`
}

func (s *SelfPosting) AfterSave(tx *gorm.DB) (err error) {
	s.Preview, err = idgen.PeekNumber(tx, s, "Number")
	return cmp.Or(err, idgen.Fill(tx, &s.Filled), idgen.AssignKeys(tx, s))
}

func TestHandlesOfHooksAndBatchesBringNoStatement(t *testing.T) {
	onDrafts(t, func(f fixture) {
		f.migrate(&SelfPosting{})
		row := SelfPosting{}
		f.ok(f.db.Create(&row))
		f.ok(f.db.Save(&row))
		require.Equal(f, []string{"1"}, f.pluck("self_postings", "number"))
		require.Equal(f, "1", row.Preview)
		require.Positive(f, row.Filled.ID)

		var batch []Draft
		f.createDrafts(1, 1, 1)
		f.ok(f.db.FindInBatches(&batch, 2, func(tx *gorm.DB, _ int) error { return idgen.AssignKeys(tx, batch) }))
		require.Len(f, f.listLabels(), 3)
	})
}

func TestConditionsOfTheCallerOnlyNarrowAssignKeys(t *testing.T) {
	onDrafts(t, func(f fixture) {
		drafts := f.createDrafts(1, 2, 3)
		withOr := func(db *gorm.DB) *gorm.DB { return db.Where("tenant_id = 1").Or("tenant_id = 2").Limit(1) }
		for _, db := range []*gorm.DB{withOr(f.db), f.db.Scopes(withOr), f.db.Where("tenant_id = 1 OR tenant_id = 2")} {
			require.ErrorIs(f, idgen.AssignKeys(db, &drafts[2]), gorm.ErrRecordNotFound)
		}
		require.Empty(f, f.listLabels())
		require.NoError(f, idgen.AssignKeys(withOr(f.db).Preload("Owner").Order("note"), drafts[:2]))
		require.Len(f, f.listLabels(), 2)
		_, err := idgen.PeekNumber(f.db, &Draft{ID: drafts[2].ID + 1}, "Number")
		require.ErrorIs(f, err, gorm.ErrRecordNotFound)
	})
}
