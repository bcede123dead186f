package gormcompat

import (
	"database/sql"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/utils/tests"
)

// These stand in for future versions of sql.DB, sql.Tx and gorm.Config.
type (
	renamedFields struct{}
	retypedFields struct{ connector, cacheStore, db, closemu, done, txi int }
	nilFields     struct {
		connector  driver.Connector
		cacheStore *sync.Map
	}
	movedFields struct{ *retypedFields }
)

func TestChangedFieldsHaveFallbacks(t *testing.T) {
	t.Run("renamed", func(t *testing.T) { requireFallbacks(t, &renamedFields{}) })
	t.Run("retyped", func(t *testing.T) { requireFallbacks(t, &retypedFields{1, 1, 1, 1, 1, 1}) })
	t.Run("nil", func(t *testing.T) { requireFallbacks(t, &nilFields{connector: nil, cacheStore: nil}) })
	t.Run("behind a nil pointer", func(t *testing.T) { requireFallbacks(t, &movedFields{retypedFields: nil}) })
}

func requireFallbacks[StandIn any](t *testing.T, standIn *StandIn) {
	pool := sql.OpenDB(findConnector(standIn, nil))
	require.ErrorContains(t, pool.PingContext(t.Context()), "field connector of type driver.Connector")
	require.NoError(t, pool.Close())

	_, err := readField[*sql.DB](standIn, "db")
	require.ErrorContains(t, err, "field db of type *sql.DB")
	require.False(t, hasSourcePool(standIn))
	require.False(t, wrapDriverTx(standIn, nil))

	db := openDummyDB(t)
	cache := findCache(standIn, db)
	require.NotNil(t, cache)
	require.Same(t, cache, findCache(standIn, db.Session(&gorm.Session{})))
	require.NotSame(t, cache, findCache(standIn, openDummyDB(t)))
}

func openDummyDB(t *testing.T) *gorm.DB {
	db, err := gorm.Open(tests.DummyDialector{})
	require.NoError(t, err)
	return db
}

func TestWrapDriverTxRequiresEveryField(t *testing.T) {
	type transaction[Lock, Done, DriverTx any] struct {
		closemu Lock
		done    Done
		txi     DriverTx
	}
	wrap := func(tx driver.Tx) driver.Tx { return tx }
	require.True(t, wrapDriverTx(&transaction[sync.RWMutex, atomic.Bool, driver.Tx]{closemu: sync.RWMutex{}, done: atomic.Bool{}, txi: nil}, wrap))
	require.False(t, wrapDriverTx(&transaction[*sync.RWMutex, atomic.Bool, driver.Tx]{}, wrap))
	require.False(t, wrapDriverTx(&transaction[sync.RWMutex, int32, driver.Tx]{}, wrap))
	require.False(t, wrapDriverTx(&transaction[sync.RWMutex, atomic.Bool, *sql.Tx]{}, wrap))
}

func TestDSNOfDialectorWithoutConfig(t *testing.T) {
	require.Empty(t, DSN(mysql.Dialector{}))
	require.Empty(t, DSN(nil))
}
