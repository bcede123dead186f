package txcounter

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func openStore(t *testing.T, dbs ...*gorm.DB) *Store {
	store := Open("", dbs...)
	require.NoError(t, store.Err)
	store.SetTimeout(time.Minute)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func TestCountersMoveWithTheTransaction(t *testing.T) {
	type values = map[string]int64
	manyCounters := values{}
	for i := range namesInStatement + 1 {
		manyCounters[fmt.Sprint("many,scope=", i)] = int64(i + 1)
	}
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			db := testenv.NewDatabase(t, kind).Open(t)
			store := openStore(t, db)
			require.NoError(t, store.Prepare(db))
			for i, step := range []struct {
				amounts, expected values
				commits           bool
			}{
				{values{"a": 9}, values{"a": 9}, false},
				{values{"a": 2}, values{"a": 2}, true},
				{values{"a": 1, "b": 5}, values{"a": 3, "b": 5}, false},
				{values{"a": 3, "A": 1}, values{"a": 5, "A": 1}, true},
				{values{"b": 1}, values{"b": 1}, true},
				{manyCounters, manyCounters, true},
			} {
				tx := db.Begin()
				actual, err := store.IncrementCounters(tx, step.amounts)
				if step.commits {
					require.NoError(t, tx.Commit().Error)
				} else {
					require.NoError(t, tx.Rollback().Error)
				}
				require.NoError(t, err, "step %d", i)
				require.Equal(t, step.expected, actual, "step %d", i)
			}
		})
	}
}

func TestPrefixCountsInOneDatabaseOnly(t *testing.T) {
	first, second := testenv.NewDatabase(t, testenv.SQLite).Open(t), testenv.NewDatabase(t, testenv.SQLite).Open(t)
	store := openStore(t, first, second)
	_, err := store.IncrementCounters(first, map[string]int64{"plain": 1, "dated,period=2027": 1, "scoped,scope=7": 1})
	require.NoError(t, err)
	require.NoError(t, store.CheckSingleDatabase(first, "uncommitted", nil))
	_, err = store.IncrementCounters(second, map[string]int64{"other": 1})
	require.NoError(t, err)
	for prefix, expected := range map[string]error{
		"plain": strategies.ErrMisconfigured, "dated": strategies.ErrMisconfigured, "uncommitted": strategies.ErrMisconfigured,
		"scoped": nil, "date": nil,
	} {
		require.ErrorIs(t, store.CheckSingleDatabase(second, prefix, nil), expected, prefix)
	}
}

func TestStoreAcceptsAnyDatabaseUntilClose(t *testing.T) {
	db, store := testenv.NewDatabase(t, testenv.SQLite).Open(t), openStore(t)
	require.NoError(t, store.Prepare(db))
	require.NoError(t, store.Close())
	require.ErrorIs(t, store.Prepare(db), strategies.ErrClosed)
}
