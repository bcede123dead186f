package gapless_test

import (
	"context"
	"errors"
	"fmt"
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
	"github.com/gorm-idgen/idgen/strategies/gapless"
)

var errRollback = errors.New("roll back")

func TestEachTenantAndYearCountsFromOne(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		newYearInBerlin := time.Date(2026, 12, 31, 23, 0, 0, 0, time.UTC)
		rows := []Invoice{invoice(1), invoice(2), invoice(1), {TenantID: 1, IssuedAt: in2026}, {TenantID: 1, IssuedAt: newYearInBerlin}}
		rows[0].Lines, rows[1].Lines = make([]Line, 2), make([]Line, 1)
		f.ok(f.db.Create(&rows))
		require.Equal(f, []string{number(1), number(1), number(2), "INV-2026-000001", number(3)},
			[]string{rows[0].Number, rows[1].Number, rows[2].Number, rows[3].Number, rows[4].Number})
		require.Equal(f, []int32{1, 2, 1}, []int32{rows[0].Lines[0].Position, rows[0].Lines[1].Position, rows[1].Lines[0].Position})

		maps := []map[string]any{{"tenant_id": 2, "issued_at": in2027}, {"TenantID": "2", "IssuedAt": &in2027}}
		f.ok(f.db.Model(&Invoice{}).Create(maps[0]))
		f.ok(f.db.Model(&Invoice{}).Create(maps[1]))
		require.Equal(f, []any{number(2), number(3)}, []any{maps[0]["number"], maps[1]["number"]})
		require.ErrorContains(f, f.db.Model(&Invoice{}).Create(map[string]any{"note": ""}).Error, "the scope field TenantID is <nil>")
		require.ErrorContains(f, f.db.Model(&Invoice{}).Create(map[string]any{"tenant_id": 1, "issued_at": "2020"}).Error, "not a time")
	})
}

func TestFailuresGiveTheirNumbersBack(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		f.next(withRef(1, "taken"))
		for _, config := range []gorm.Config{{}, {SkipDefaultTransaction: true}, {PrepareStmt: true, SkipDefaultTransaction: true}} {
			db, failing := f.process(config).db, withRef(1, "taken")
			require.Error(f, db.Create(&failing).Error)
			require.Empty(f, failing.Number)
			require.NoError(f, db.Transaction(func(tx *gorm.DB) error {
				f.ok(tx.Create(new(invoice(1))))
				require.Error(f, tx.Create(&failing).Error, "the transaction goes on")
				require.Error(f, tx.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Create(new(invoice(1))).Error, errRollback) }))
				return tx.Create(new(invoice(1))).Error
			}))
			f.ok(db.Create(new(invoice(1))))
		}
		require.Equal(f, 10, f.requireOneToN())
	})
}

func TestFillDryRunAndSequenceTakeNoNumber(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		row := invoice(1)
		require.NoError(f, idgen.Fill(f.db, &row))
		f.ok(f.db.Session(&gorm.Session{DryRun: true}).Create(&row))
		require.Empty(f, row.Number)
		_, err := f.ids.Sequence("gapless")
		require.ErrorIs(f, err, idgen.ErrInvalidTag)
		require.NoError(f, f.ids.Ready(f.Context()))
		require.Equal(f, number(1), f.next(row))
		require.NoError(f, f.ids.Close())
		require.ErrorIs(f, f.db.Create(&Line{}).Error, idgen.ErrClosed)
	})
}

func TestCallersNumberRaisesItsOwnCounter(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		set := func(text string) Invoice {
			row := invoice(1)
			row.Number = text
			return row
		}
		for _, text := range []string{number(40), number(7), "INV-2026-000090", "by hand"} {
			require.Equal(f, text, f.next(set(text)))
		}
		require.Error(f, f.db.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Create(new(set(number(900)))).Error, errRollback) }))
		require.Equal(f, number(41), f.next(invoice(1)))
		require.Equal(f, "INV-2026-000091", f.next(Invoice{TenantID: 1, IssuedAt: in2026}))
		require.Equal(f, number(1), f.next(invoice(2)))
	})
}

func TestRowThatMeetsAnotherUsesNoNumber(t *testing.T) {
	t.Parallel()
	byRef := []clause.Column{{Name: "ref"}}
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		f.next(withRef(1, "old"))
		f.next(withRef(2, "other tenant"))
		for i, conflict := range []clause.OnConflict{{DoNothing: true}, {Columns: byRef, UpdateAll: true}, {Columns: byRef, DoUpdates: clause.AssignmentColumns([]string{"note", "number"})}} {
			rows := []Invoice{invoice(1), withRef(1, "old"), invoice(1), invoice(2)}
			f.ok(f.db.Clauses(conflict).Create(&rows))
			require.Equal(f, []string{number(2*i + 2), number(1), number(2*i + 3), number(i + 2)}, []string{rows[0].Number, rows[1].Number, rows[2].Number, rows[3].Number})

			rows[0].Number = "" // as from a form that has only the key
			rows = append(rows, invoice(int64(10+i)))
			f.ok(f.db.Save(&rows))
			require.Equal(f, []string{number(2*i + 2), number(1)}, []string{rows[0].Number, rows[4].Number})
		}
		before := f.requireOneToN()

		for _, skip := range []bool{false, true} {
			twins := []Invoice{withRef(1, "twin"), withRef(1, "twin"), invoice(1)}
			err := f.db.Session(&gorm.Session{SkipDefaultTransaction: skip}).Clauses(clause.OnConflict{DoNothing: true}).Create(&twins).Error
			require.ErrorContains(f, err, "nothing was stored")
		}
		f.next(invoice(1))
		require.Equal(f, before+1, f.requireOneToN())
	})
}

func TestRowSkippedByAnIndexThatCannotBeLookedUpFailsTheUpsert(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.SQLite, testenv.Postgres}, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		f.db.Exec("CREATE UNIQUE INDEX one_line ON lines ((invoice_id + 0))")
		owner := invoice(1)
		owner.Lines = make([]Line, 1)
		f.ok(f.db.Create(&owner))
		require.ErrorContains(f, f.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&Line{InvoiceID: owner.ID}).Error, "nothing was stored")
	})
}

func TestUpsertHarmsNoRowThatAnotherWriterGaveOurNumber(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		f.next(invoice(1))
		f.ok(f.db.Exec("INSERT INTO invoices (id, tenant_id, number, note) VALUES (-1, 1, ?, 'victim')", number(2)))
		require.Error(f, f.db.Save(&[]Invoice{withRef(1, "thief")}).Error)
		f.ok(f.db.Select("id").Take(&Invoice{}, "note = 'victim' AND ref IS NULL"))
	})
}

func TestCompetingUpsertsOfOneRowAllSucceed(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		f.next(invoice(1))
		var callers sync.WaitGroup
		for range 6 {
			callers.Go(func() {
				for i := range 15 {
					row := withRef(1, fmt.Sprint(i))
					assert.NoError(f, f.db.Clauses(clause.OnConflict{DoNothing: true}).Create(&row).Error)
					assert.Equal(f, number(i+2), row.Number)
				}
			})
		}
		callers.Wait()
		require.Equal(f, 16, f.requireOneToN())
	})
}

// The first transaction of each new counter rolls back while others wait for it.
func TestTransactionsWithOneCreateNeverDeadlock(t *testing.T) {
	t.Parallel()
	on(t, testenv.Servers, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		f.next(invoice(0))
		dbs := []*gorm.DB{f.db, f.process().db}
		for round := range int64(12) {
			var callers sync.WaitGroup
			for c := range int64(8) {
				callers.Go(func() {
					rows := []Invoice{invoice(1 + 3*round + c%3), invoice(1 + 3*round + (c+2)%3)}
					_ = dbs[c%2].Transaction(func(tx *gorm.DB) error {
						assert.NoError(f, tx.Create(&rows).Error)
						if time.Sleep(time.Millisecond); c < 5 {
							return errRollback
						}
						return nil
					})
				})
			}
			callers.Wait()
		}
		require.Equal(f, 1+12*3*2, f.requireOneToN())
	})
}

func TestOtherScopesDoNotWait(t *testing.T) {
	t.Parallel()
	on(t, testenv.Servers, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		f.next(invoice(3))
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Create([]Invoice{invoice(1), invoice(3), invoice(5)}))
			ctx, cancel := context.WithTimeout(f.Context(), 20*time.Second)
			defer cancel()
			return f.process().db.WithContext(ctx).Create([]Invoice{invoice(0), invoice(2), invoice(4), invoice(6)}).Error
		}))
	})
}

func TestPoolOfOneAndRepeatableRead(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Invoice{}, &Line{})
		require.NoError(f, errors.Join(idgen.Validate(f.db, &Invoice{}), f.ids.Ready(f.Context())))
		testenv.Pool(f, f.db).SetMaxOpenConns(1)
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		require.NoError(f, f.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			if f.Kind == testenv.Postgres {
				f.ok(tx.Exec("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
			}
			f.ok(tx.Find(&[]Invoice{})) // the snapshot is older than the counters
			return errors.Join(tx.Create([]Invoice{invoice(1), invoice(2)}).Error, tx.Create(new(invoice(1))).Error)
		}))
		require.Equal(f, 3, f.requireOneToN())
	})
}

func TestScopesStayText(t *testing.T) {
	t.Parallel()
	type Ticket struct {
		ID      int64
		Project string    `gorm:"size:300"`
		Team    uuid.UUID `gorm:"type:char(36)"`
		Key     string    `idgen:"gapless,prefix=ticket,scope=Project,format=<scope>-%d"`
		InTeam  uint16    `idgen:"gapless,prefix=team,scope=Team,start=100"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Ticket{})
		team := uuid.New()
		for i, project := range []string{"web", "", "o'x\\", "%d<yyyy>", "{table}?$1", "订单", "a,scope=b", strings.Repeat("p", 299) + "1", strings.Repeat("p", 299) + "2"} {
			rows := []Ticket{{Project: project, Team: team}, {Project: project, Team: uuid.New()}}
			f.ok(f.db.Create(&rows))
			require.Equal(f, []string{project + "-1", project + "-2"}, []string{rows[0].Key, rows[1].Key})
			require.Equal(f, []uint16{uint16(100 + i), 100}, []uint16{rows[0].InTeam, rows[1].InTeam})
		}
	})
}

func TestNumbersEndWithTheirColumn(t *testing.T) {
	t.Parallel()
	type Short struct {
		Code string `gorm:"size:3" idgen:"gapless,prefix=short,format=C%01d,start=98"`
	}
	onAll(t, func(f fixture) {
		f.migrate(&Short{})
		require.ErrorIs(f, f.db.Create(make([]Short, 3)).Error, idgen.ErrExhausted)
		rows := make([]Short, 2)
		f.ok(f.db.Create(rows))
		require.Equal(f, []Short{{"C98"}, {"C99"}}, rows)
	})
}

func TestPrefixWithoutAScopeStaysInOneDatabase(t *testing.T) {
	t.Parallel()
	type Receipt struct {
		Number int64 `idgen:"gapless,prefix=receipt,reset=year"`
	}
	onAll(t, func(f fixture) {
		other := testenv.NewDatabase(f, f.Kind)
		open := func() (a, b *gorm.DB) {
			a, b = f.Open(f), other.Open(f)
			ids := idgen.New(gapless.New()) // db.Use is enough
			f.Cleanup(func() { _ = ids.Close() })
			require.NoError(f, errors.Join(a.Use(ids), b.Use(ids), a.AutoMigrate(&Receipt{}), b.AutoMigrate(&Receipt{})))
			return a, b
		}
		a, b := open()
		require.NoError(f, a.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Create(&Receipt{}))
			require.ErrorContains(f, b.Create(&Receipt{}).Error, "counts in another database")
			return nil
		}))
		a, b = open()
		require.ErrorIs(f, b.Create(&Receipt{}).Error, idgen.ErrMisconfigured)
		f.ok(a.Create(&Receipt{}))
	})
}

func TestTimeoutLimitsTheWaitForTheTableOfCounters(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.Postgres}, func(f fixture) {
		f.migrate(&Line{})
		proxy := testenv.StartProxy(f, f.Addr)
		db := f.At(proxy.Addr).Open(f)
		ids := idgen.Config{Timeout: 50 * time.Millisecond}.New(gapless.New(db))
		defer func() { require.NoError(f, ids.Close()) }()
		require.NoError(f, db.Use(ids))
		proxy.Hold(true, true)
		defer time.AfterFunc(3*time.Second, func() { proxy.Hold(false, false) }).Stop() // within the default
		require.ErrorIs(f, db.Create(&Line{InvoiceID: 1}).Error, idgen.ErrUnavailable)
		proxy.Hold(false, false)
	})
}
