package callbacks_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

type Sale struct {
	ID int64 `idgen:"segment,prefix=sale"`
}

// sales makes a table that holds some keys.
func (f fixture) sales(db *gorm.DB, table string, keys ...int64) {
	f.Helper()
	f.ok(db.Exec("CREATE TABLE " + table + " (id BIGINT PRIMARY KEY)"))
	for _, key := range keys {
		f.ok(db.Exec("INSERT INTO "+table+" VALUES (?)", key))
	}
}

// sell creates a sale and returns its key.
func (f fixture) sell(db *gorm.DB, table string) int64 {
	f.Helper()
	var sale Sale
	f.ok(db.Table(table).Create(&sale))
	return sale.ID
}

func TestKeysContinueAboveSiblings(t *testing.T) {
	t.Parallel()
	for _, sibling := range []string{"archive_01", "archive7", "archive_2024_01", "archive", "sales", "sales_20240131"} {
		t.Run(sibling, func(t *testing.T) {
			onAll(t, func(f fixture) {
				f.sales(f.db, "archive_00", 10)
				f.sales(f.db, sibling, 11, 70000, 1<<60)
				f.sales(f.db, "archive_notes", 90000)
				f.ok(f.db.Exec("CREATE TABLE archive_02 (other BIGINT)"))
				require.EqualValues(f, 70001, f.sell(f.db, "archive_00"))
			})
		})
	}
}

func TestFillContinuesAboveShards(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.sales(f.db, "sales_01", 70000)
		var sale Sale
		require.NoError(f, idgen.Fill(f.db, &sale))
		require.EqualValues(f, 70001, sale.ID)
	})
}

func TestKeysContinueAboveEveryDatabase(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.sales(f.db, "sales")
		for _, top := range []int64{70000, 900000} { // the second joins later
			other := testenv.NewDatabase(f, f.Kind).Open(f)
			f.sales(other, "sales", top)
			require.NoError(f, other.Use(f.ids))
			// A transaction holds the only connection of that pool.
			testenv.Pool(f, other).SetMaxOpenConns(1)
			require.NoError(f, other.Transaction(func(*gorm.DB) error {
				require.Equal(f, top+1, f.sell(f.db, "sales"))
				return nil
			}))
		}
	})
}

func TestKeysContinueAboveTheSourcesOfAResolver(t *testing.T) {
	t.Parallel()
	for _, resolverFirst := range []bool{true, false} {
		t.Run(fmt.Sprint("resolver first ", resolverFirst), func(t *testing.T) {
			onAll(t, func(f fixture) {
				db, east := f.Open(f), testenv.NewDatabase(f, f.Kind)
				f.sales(db, "sales")
				f.sales(east.Open(f), "sales", 70000)
				resolver := dbresolver.Register(dbresolver.Config{Sources: []gorm.Dialector{east.Over(testenv.Pool(f, east.Open(f)))}}, "east")
				if resolverFirst {
					require.NoError(f, db.Use(resolver))
				}
				if f.use(db, db); !resolverFirst {
					require.NoError(f, db.Use(resolver))
				}
				require.EqualValues(f, 70001, f.sell(db, "sales"))
			})
		})
	}
}

func TestModelThatJoinsASequenceInUse(t *testing.T) {
	t.Parallel()
	type Refund struct {
		ID int64 `idgen:"segment,prefix=sale"`
	}
	onAll(t, func(f fixture) {
		f.sales(f.db, "sales")
		f.sales(f.db, "refunds_0")
		f.sales(f.db, "refunds_1", 70000)
		require.EqualValues(f, 1, f.sell(f.db, "sales"))
		var refund Refund
		f.ok(f.db.Table("refunds_0").Create(&refund))
		require.EqualValues(f, 70001, refund.ID)
	})
}

func TestSiblingKeysAboveTheCapacityAreIgnored(t *testing.T) {
	t.Parallel()
	type Small struct {
		ID int16 `idgen:"segment,prefix=small"`
	}
	onAll(t, func(f fixture) {
		f.sales(f.db, "smalls_0")
		f.sales(f.db, "smalls_1", 300, 70000)
		var row Small
		f.ok(f.db.Table("smalls_0").Create(&row))
		require.EqualValues(f, 301, row.ID)
	})
}

func TestSQLiteShardsInMemory(t *testing.T) {
	t.Parallel()
	f := fixture{T: t, db: testenv.Open(t, sqlite.Open(":memory:"))}
	f.ids = f.use(f.db, f.db)
	f.sales(f.db, "sales_0")
	f.sales(f.db, "sales_1", 500)
	require.NoError(t, f.db.Transaction(func(tx *gorm.DB) error {
		require.EqualValues(t, 501, f.sell(tx, "sales_0"))
		return nil
	}))
	other := testenv.Open(t, sqlite.Open(":memory:"))
	f.sales(other, "sales_2", 70000)
	require.NoError(t, other.Use(f.ids))
	require.EqualValues(t, 70001, f.sell(f.db, "sales_0"))
	require.Equal(t, 1, testenv.Pool(t, other).Stats().OpenConnections)
}

func TestShardThatIsDownIsReadLater(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.MySQL, testenv.Postgres}, func(f fixture) {
		f.sales(f.db, "sales")
		f.sell(f.db, "sales")
		shard, proxy := testenv.NewDatabase(f, f.Kind), testenv.StartProxy(f, f.Addr)
		other := shard.At(proxy.Addr).Open(f)
		f.sales(other, "sales", 70000)
		require.NoError(f, other.Use(f.ids))

		proxy.Point("")
		require.EqualValues(f, 2, f.sell(f.db, "sales"))
		proxy.Point(f.Addr)
		require.Eventually(f, func() bool { return f.sell(f.db, "sales") > 70000 }, time.Minute, 50*time.Millisecond)
	})
}

func TestShardThatIsDownFailsANewCounter(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.MySQL, testenv.Postgres}, func(f fixture) {
		f.sales(f.db, "sales")
		shard, proxy := testenv.NewDatabase(f, f.Kind), testenv.StartProxy(f, f.Addr)
		other := shard.At(proxy.Addr).Open(f)
		f.sales(other, "sales", 70000)
		require.NoError(f, other.Use(f.ids))

		proxy.Point("")
		hurried, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		require.Error(f, f.db.WithContext(hurried).Create(&Sale{}).Error)
		proxy.Point(f.Addr)
		var sale Sale
		testenv.WaitUntil(f, "a create", func() error { return f.db.Create(&sale).Error })
		require.Greater(f, sale.ID, int64(70000))
	})
}

func TestKeysContinueAboveShardsAfterTheCounterIsDeleted(t *testing.T) {
	t.Parallel()
	type Single struct {
		ID int64 `idgen:"segment,prefix=sale,step=1"`
	}
	onAll(t, func(f fixture) {
		f.sales(f.db, "sales_0")
		f.sales(f.db, "sales_1")
		f.ok(f.db.Table("sales_0").Create(&Single{}))
		f.ok(f.db.Exec("INSERT INTO sales_1 VALUES (?)", 1<<50)) // beyond any jump
		f.ok(f.db.Exec("DELETE FROM idgen_segments"))
		var row Single
		f.ok(f.db.Table("sales_0").Create(&row))
		require.Greater(f, row.ID, int64(1<<50))
	})
}

func TestMigrationCanCreateInItsTransaction(t *testing.T) {
	t.Parallel()
	on(t, []testenv.Kind{testenv.Postgres}, func(f fixture) {
		f.sales(f.db, "sales", 50)
		require.NoError(f, f.db.Transaction(func(tx *gorm.DB) error {
			f.ok(tx.Exec("ALTER TABLE sales ADD note TEXT"))
			require.EqualValues(f, 51, f.sell(tx, "sales"))
			return nil
		}))
	})
}

func TestReadyReadsTheShards(t *testing.T) {
	t.Parallel()
	onAll(t, func(f fixture) {
		f.sales(f.db, "sales_0")
		f.sales(f.db, "sales_1", 70000)
		require.NoError(f, idgen.Validate(f.db, &Sale{}))
		require.NoError(f, f.ids.Ready(f.Context()))
		f.ok(f.db.Exec("DROP TABLE sales_1"))
		require.EqualValues(f, 70001, f.sell(f.db, "sales_0"))
	})
}

func TestClosedDatabasesLeaveNoMemory(t *testing.T) {
	on(t, []testenv.Kind{testenv.SQLite}, func(f fixture) {
		heapAfter := func(tenants int) int64 {
			for range tenants {
				db, err := gorm.Open(sqlite.Open(":memory:"), &gorm.Config{Logger: logger.Discard})
				require.NoError(f, err)
				require.NoError(f, db.Use(f.ids))
				f.sales(db, "sales")
				f.sell(db, "sales")
				require.NoError(f, testenv.Pool(f, db).Close())
			}
			runtime.GC()
			runtime.GC() // the first only empties the sync.Pools
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		const tenants = 400
		before := heapAfter(50)
		require.Less(f, (heapAfter(tenants)-before)/tenants, int64(500), "bytes for each")
	})
}
