package gapless_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
)

// loseDeadlock makes InnoDB roll tx back, by choosing it as the smaller side of a deadlock.
func (f fixture) loseDeadlock(tx *gorm.DB) {
	f.Helper()
	winner := f.db.Begin()
	defer winner.Rollback()
	f.ok(tx.Exec("INSERT INTO locks VALUES (0)"))
	f.ok(winner.Exec("INSERT INTO locks WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) SELECT i FROM n"))
	var blocked sync.WaitGroup
	defer blocked.Wait()
	blocked.Go(func() { assert.NoError(f, winner.Exec("INSERT INTO locks VALUES (0)").Error) })
	require.ErrorContains(f, tx.Exec("INSERT INTO locks VALUES (1)").Error, "Deadlock")
}

func TestCreatesAfterADeadlockAreRefused(t *testing.T) {
	t.Parallel()
	on(t, mysqlFamily, func(f fixture) {
		f.ok(f.db.Exec("CREATE TABLE locks (id INT PRIMARY KEY)"))
		f.migrateSales()
		f.migrate(&Voucher{})
		f.ok(f.db.Create(&Voucher{ID: -1}))
		tx, issue := f.db.Begin(), Issue{}
		f.ok(tx.Create(&issue))
		f.loseDeadlock(tx)
		require.Error(f, tx.Create(&Voucher{ID: -1}).Error)
		assert.ErrorIs(f, tx.Create(&Voucher{}).Error, gorm.ErrInvalidTransaction)
		f.ok(tx.Commit())

		f.ok(f.db.Create([]*Issue{{}, &issue}))
		f.ok(f.db.Create(&Voucher{}))
		require.Equal(f, []string{"1", "2"}, f.pluck("vouchers", "number"))
		require.Equal(f, "I-2", issue.Code)
	})
}

type Hooked struct {
	ID     int64
	Number int64                `idgen:"gapless,prefix=hooked"`
	Before func(*gorm.DB) error `gorm:"-"`
	After  func()               `gorm:"-"`
}

func (h *Hooked) BeforeCreate(tx *gorm.DB) error {
	if h.Before == nil {
		return nil
	}
	return h.Before(tx)
}

func (h *Hooked) AfterSave(*gorm.DB) error {
	if h.After != nil {
		h.After()
	}
	return nil
}

func TestHookThatIgnoresADeadlockLeavesNoGap(t *testing.T) {
	t.Parallel()
	on(t, mysqlFamily, func(f fixture) {
		f.ok(f.db.Exec("CREATE TABLE locks (id INT PRIMARY KEY)"))
		f.migrate(&Hooked{})
		f.ok(f.db.Create(&Hooked{ID: 1}))
		require.Error(f, f.db.Create(&Hooked{ID: 1, Before: func(tx *gorm.DB) error {
			f.loseDeadlock(tx)
			return nil
		}}).Error)
		f.ok(f.db.Create(&Hooked{}))
		require.Equal(f, []string{"1", "2"}, f.pluck("hookeds", "number"))
	})
}

func TestCreatesAfterDDLInATransactionLeaveNoGap(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			require.NoError(f, tx.AutoMigrate(&Hooked{}))
			f.ok(tx.Create(&Hooked{ID: 1}))
			require.Error(f, tx.Create(&Hooked{ID: 1}).Error)
			return tx.Create(&Hooked{ID: 2}).Error
		}))
		require.Equal(f, []string{"1", "2"}, f.pluck("hookeds", "number"))
	})
}

type Account struct {
	ID    int64  `gorm:"primaryKey;autoIncrement:false" idgen:"segment"`
	Code  string `gorm:"size:36" idgen:"uuid"`
	Email string `gorm:"size:20;unique"`
}

var insertIgnore = clause.Insert{Modifier: "IGNORE"}

func TestInsertIgnoreReportsASnapshotConflict(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.MariaDB}, func(f fixture) {
		f.migrate(&Account{})
		f.ok(f.db.Create(&Account{Email: "first"}))
		require.ErrorContains(f, f.db.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Exec("SET innodb_snapshot_isolation = ON"))
			f.ok(tx.Find(&[]Account{}))
			f.ok(f.db.Create(&Account{Email: "newer"}))
			return tx.Clauses(insertIgnore).Create(&Account{Email: "newer"}).Error
		}), "Error 1020")
	})
}

func TestInsertIgnoreReportsARollbackOnTimeout(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartSQL(t, testenv.MySQL, "--innodb-rollback-on-timeout=ON").NewDatabase(t))
	f.migrate(&Account{})
	locked := Account{Email: "locked"}
	f.ok(f.db.Create(&locked))
	holder, tx := f.db.Begin(), f.db.Begin()
	f.ok(holder.Model(&locked).Update("code", "changed"))
	f.ok(tx.Exec("SET innodb_lock_wait_timeout = 1"))
	f.ok(tx.Create(&Account{ID: -1, Email: "earlier"}))
	var release sync.WaitGroup
	release.Go(func() { // when the server has rolled tx back
		assert.NoError(f, f.db.Exec("SELECT id FROM accounts WHERE id = -1 FOR UPDATE").Error)
		assert.NoError(f, holder.Commit().Error)
	})
	assert.ErrorContains(f, tx.Clauses(insertIgnore).Create(&Account{Email: "locked"}).Error, "Error 1205")
	tx.Rollback()
	release.Wait()
}

// Under SERIALIZABLE the read of the largest key, which a create can do without, waits for locks.
func TestOptionalReadThatEndsTheTransactionIsAnError(t *testing.T) {
	t.Parallel()
	server := testenv.StartSQL(t, testenv.MySQL, "--innodb-rollback-on-timeout=ON", "--transaction-isolation=SERIALIZABLE")
	f := newFixture(t, server.NewDatabase(t))
	f.migrate(&Account{}, &Hooked{})
	holder, tx := f.db.Begin(), f.db.Begin()
	f.ok(holder.Exec("INSERT INTO accounts (id) VALUES (5)"))
	f.ok(tx.Exec("SET innodb_lock_wait_timeout = 1"))
	f.ok(tx.Exec("INSERT INTO hookeds (id) VALUES (1)"))
	var release sync.WaitGroup
	release.Go(func() {
		assert.NoError(f, f.db.Exec("SELECT id FROM hookeds WHERE id = 1 FOR UPDATE").Error)
		assert.NoError(f, holder.Commit().Error)
	})
	assert.ErrorContains(f, tx.Create(&Account{}).Error, "Error 1205")
	tx.Rollback()
	release.Wait()
}

type Basket struct {
	ID       int64
	HookedID *int64
	Hooked   *Hooked
	Failure  string `gorm:"-"`
}

func (b *Basket) AfterSave(*gorm.DB) error {
	if b.Failure != "" {
		panic(b.Failure)
	}
	return nil
}

func TestPanicReleasesTheCounter(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrate(&Hooked{}, &Basket{})
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		db, existing := f.db.WithContext(ctx), Basket{}
		f.ok(db.Create(&existing))
		existing.Hooked, existing.Failure = &Hooked{}, "in the hook"
		row := Hooked{After: func() { panic("in the hook") }}
		for name, write := range map[string]func(){
			"create":           func() { db.Create(&row) },
			"create of parent": func() { db.Create(&Basket{Hooked: &Hooked{}, Failure: "in the hook"}) },
			"update of parent": func() { db.Save(&existing) },
		} {
			require.PanicsWithValue(f, "in the hook", write, name)
			require.Zero(f, testenv.Pool(f, f.db).Stats().InUse, name)
		}
		require.Zero(f, row.Number)
		f.ok(db.Create(&Hooked{}))
		require.Equal(f, []string{"1"}, f.pluck("hookeds", "number"))
	})
}

func TestFirstGaplessCreateCanFollowOtherCreatesInATransaction(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.migrateSales()
		f.migrate(&Account{})
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Create(&Account{}))
			return tx.Create(&Sale{Bill: &Bill{}}).Error
		}))
	})
}

func TestTwoHandlesOnOneDatabaseShareAPrefix(t *testing.T) {
	t.Parallel()
	m := tagged[string]("gapless,prefix=yearly,format=<yyyy>-%d,at=At")
	onAll(t, func(f fixture) {
		first, second := fixture{T: f.T, db: f.Open(f)}, fixture{T: f.T, db: testenv.Open(f, f.Over(testenv.Pool(f, f.Open(f))))}
		ids := idgen.New(gapless.New(first.db, second.db))
		f.Cleanup(func() { _ = ids.Close() })
		require.NoError(f, errors.Join(first.db.Use(ids), second.db.Use(ids), f.db.Table("yearly").AutoMigrate(m.zero())))
		first.rollBack(func(tx *gorm.DB) *gorm.DB { return tx.Table("yearly").Create(m.zero()) })
		require.Equal(f, "2026-1 2026-2 2027-1 2028-1", strings.Join([]string{
			second.create(m, "yearly", "", "2026-12-31 12:00:00"), first.create(m, "yearly", "", "2026-12-31 12:00:00"),
			first.create(m, "yearly", "", "2027-01-01 12:00:00"), second.create(m, "yearly", "", "2028-01-01 12:00:00"),
		}, " "))
	})
}
