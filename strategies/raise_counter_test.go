package strategies_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

type raisedScopeRow struct {
	TenantID int64
	Number   int64 `idgen:"segment,prefix=order,scope=TenantID"`
}

// raisedRow takes its keys from whichever strategy is named "store".
type raisedRow struct {
	Number int64 `idgen:"store,prefix=order"`
}

type raisedRedisRow struct {
	Number string `idgen:"redis,prefix=order,mode=counter,format=%09d"`
}

// openApplication stands for a new process that writes to d.
func openApplication(t *testing.T, d testenv.Database, strategy strategies.Strategy) *gorm.DB {
	db := d.Open(t)
	require.NoError(t, db.Use(keytest.NewPlugin(t, strategy)))
	require.NoError(t, db.AutoMigrate(&raisedScopeRow{}, &raisedRow{}, &raisedRedisRow{}))
	return db
}

func createScopeRow(t *testing.T, db *gorm.DB, tenantID int64) int64 {
	row := raisedScopeRow{TenantID: tenantID}
	require.NoError(t, db.Create(&row).Error)
	return row.Number
}

func TestRaiseCounterSeedsAScopeAndSkipsNoNumber(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		store := d.Open(t)
		operator, writer := openApplication(t, d, segment.New(store)), openApplication(t, d, segment.New(store))
		for _, step := range []struct{ floor, expected int64 }{{500, 501}, {10, 502}, {502, 503}, {504, 505}} {
			require.NoError(t, idgen.RaiseCounter(operator, &raisedScopeRow{TenantID: 1, Number: step.floor}, "Number"))
			require.Equal(t, step.expected, createScopeRow(t, writer, 1))
		}

		require.NoError(t, store.Create(&raisedScopeRow{TenantID: 2, Number: 800}).Error)
		require.NoError(t, idgen.RaiseCounter(operator, &raisedScopeRow{TenantID: 2, Number: 500}, "Number"))
		require.NoError(t, store.Exec("DELETE FROM raised_scope_rows").Error) // so only the counter knows of 800
		require.EqualValues(t, 801, createScopeRow(t, writer, 2))
	})
}

func TestRaiseCounterJoinsAnSQLiteTransaction(t *testing.T) {
	t.Parallel()
	d := testenv.NewDatabase(t, testenv.SQLite)
	db := openApplication(t, d, segment.New(d.Open(t)))
	require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
		require.EqualValues(t, 1, createScopeRow(t, tx, 1)) // the transaction now holds the write lock
		for _, floor := range []int64{500, 500, 10} {
			require.NoError(t, idgen.RaiseCounter(tx, &raisedScopeRow{TenantID: 1, Number: floor}, "Number"))
		}
		require.EqualValues(t, 501, createScopeRow(t, tx, 1))
		return idgen.RaiseCounter(tx, &raisedScopeRow{TenantID: 2, Number: 70}, "Number")
	}))
	rollback := errors.New("rollback")
	require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error {
		require.NoError(t, idgen.RaiseCounter(tx, &raisedScopeRow{TenantID: 2, Number: 900}, "Number"))
		return rollback
	}), rollback)
	require.EqualValues(t, 71, createScopeRow(t, openApplication(t, d, segment.New(d.Open(t))), 2))
}

func TestRaiseCounterReachesEveryPrimary(t *testing.T) {
	openPrimaries := func(t *testing.T) []*gorm.DB {
		return []*gorm.DB{testenv.NewDatabase(t, testenv.Postgres).Open(t), testenv.NewDatabase(t, testenv.Postgres).Open(t)}
	}
	check := func(t *testing.T, newStrategy func() strategies.Strategy, tag string, newRow func(floor int64) any) {
		db := openApplication(t, testenv.NewDatabase(t, testenv.SQLite), newStrategy())
		keys := keytest.OpenClient(t, newStrategy(), tag)
		for _, floor := range []int64{10_000_000, 90_000_000} { // a new counter, and then one in use
			require.NoError(t, idgen.RaiseCounter(db, newRow(floor), "Number"))
			require.Greater(t, slices.Min(keytest.TakeSingleKeys(t, keys, 4)), floor)
		}
	}
	newRow := func(floor int64) any { return &raisedRow{Number: floor} }
	t.Run("segment", func(t *testing.T) {
		dbs := openPrimaries(t)
		check(t, func() strategies.Strategy { return segment.Config{Name: "store"}.New(dbs...) }, "store,prefix=order,step=1", newRow)
	})
	t.Run("ticket", func(t *testing.T) {
		dbs := testenv.OpenStrided(t)
		check(t, func() strategies.Strategy { return ticket.Config{Name: "store"}.New(dbs...) }, "store,prefix=order", newRow)
	})
	t.Run("redis", func(t *testing.T) {
		first, second := testenv.StartRedis(t), testenv.StartRedis(t)
		check(t, func() strategies.Strategy { return redisid.New(first.Client, second.Client) }, "redis,prefix=order,mode=counter",
			func(floor int64) any { return &raisedRedisRow{Number: fmt.Sprintf("%09d", floor)} })
	})
	t.Run("scope", func(t *testing.T) {
		d, dbs := testenv.NewDatabase(t, testenv.SQLite), openPrimaries(t)
		operator, writer := openApplication(t, d, segment.New(dbs...)), openApplication(t, d, segment.New(dbs...))
		require.NoError(t, idgen.RaiseCounter(operator, &raisedScopeRow{TenantID: 1, Number: 500}, "Number"))
		require.ElementsMatch(t, []int64{501, 502}, []int64{createScopeRow(t, writer, 1), createScopeRow(t, writer, 1)})

		require.NoError(t, dbs[1].Exec("ALTER TABLE idgen_segments ADD CHECK (max_id < 600)").Error)
		err := idgen.RaiseCounter(operator, &raisedScopeRow{TenantID: 1, Number: 900}, "Number")
		require.ErrorIs(t, err, idgen.ErrUnavailable)
		require.ErrorContains(t, err, "primary 2")
	})
}

func TestRaiseCounterOutlastsARelease(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, newStrategy func() strategies.Strategy, tag string, newRow func(floor int64) any) {
		closing := keytest.NewPlugin(t, newStrategy())
		db := openApplication(t, testenv.NewDatabase(t, testenv.SQLite), newStrategy())
		require.NoError(t, idgen.RaiseCounter(db, newRow(1), "Number"))
		floor := keytest.NextKey(t, keytest.OpenSequence(t, closing, tag+",step=1000")) + 500
		require.NoError(t, idgen.RaiseCounter(db, newRow(floor), "Number"))
		require.NoError(t, closing.Close())
		require.Greater(t, keytest.TakeBatch(t, keytest.OpenClient(t, newStrategy(), tag), 2)[0], floor)
	}
	newRow := func(floor int64) any { return &raisedRow{Number: floor} }
	t.Run("segment", func(t *testing.T) {
		onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
			check(t, func() strategies.Strategy { return segment.Config{Name: "store"}.New(d.Open(t)) }, "store,prefix=order", newRow)
		})
	})
	t.Run("ticket", func(t *testing.T) {
		onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
			check(t, func() strategies.Strategy { return ticket.Config{Name: "store"}.New(d.Open(t)) }, "store,prefix=order", newRow)
		})
	})
	t.Run("redis", func(t *testing.T) {
		server := testenv.StartRedis(t)
		check(t, func() strategies.Strategy { return redisid.New(server.Client) }, "redis,prefix=order,mode=counter",
			func(floor int64) any { return &raisedRedisRow{Number: fmt.Sprintf("%09d", floor)} })
	})
}

// withoutBackend is a strategy that has only the public contract.
type withoutBackend struct{ *segment.Strategy }

func (s withoutBackend) Open(spec strategies.Spec) (strategies.Source, error) {
	source, err := s.Strategy.Open(spec)
	source.Backend = nil
	return source, err
}

func TestRaiseCounterReservesInAUsersStrategy(t *testing.T) {
	t.Parallel()
	d, store := testenv.NewDatabase(t, testenv.SQLite), testenv.NewDatabase(t, testenv.SQLite).Open(t)
	db := openApplication(t, d, withoutBackend{segment.New(store)})
	require.NoError(t, idgen.RaiseCounter(db, &raisedScopeRow{TenantID: 1, Number: 500}, "Number"))
	require.EqualValues(t, 501, createScopeRow(t, openApplication(t, d, segment.New(store)), 1))
}
