package maxkey

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type sale struct{ ID int64 }

// A fixture is one database, and the tracker of the tables named like sales.
type fixture struct {
	*testing.T
	testenv.Database
	db      *gorm.DB
	scanner *Scanner
	set     *TableSet
	tracker *Tracker
}

func runOnKinds(t *testing.T, kinds []testenv.Kind, test func(*fixture)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			f := &fixture{T: t, Database: testenv.NewDatabase(t, kind), scanner: NewScanner(slog.New(slog.DiscardHandler))}
			f.db = f.Open(t)
			t.Cleanup(f.scanner.Close)
			stmt := gorm.Statement{DB: f.db}
			require.NoError(t, stmt.Parse(&sale{}))
			column := newCodeColumn(f, nil, 1<<53)
			column.Name, column.Field = "sale.ID", stmt.Schema.PrioritizedPrimaryField
			f.set = f.scanner.NewTableSet()
			f.set.AddTables(column, catalog.Name{Table: "sales_0"})
			f.tracker = f.set.NewTracker(Key{})
			test(f)
		})
	}
}

func (f *fixture) checkTables(ctx context.Context) error {
	return f.set.Check(ctx, []*Tracker{f.tracker}, nil)
}

func (f *fixture) scanTables(ctx context.Context, afterLoss bool) (int64, error) {
	scan := f.tracker.Scan(ctx, afterLoss)
	return scan.MaxKey, scan.Err
}

func (f *fixture) exec(statements ...string) {
	f.Helper()
	for _, statement := range statements {
		require.NoError(f, f.db.Exec(statement).Error)
	}
}

func (f *fixture) requireMaxKey(expected int64, afterLoss bool) {
	f.Helper()
	require.EventuallyWithT(f, func(t *assert.CollectT) { // a busy machine can outlast one wait
		maxKey, err := f.scanTables(f.Context(), afterLoss)
		require.NoError(t, err)
		require.Equal(t, expected, maxKey)
	}, 20*time.Second, time.Millisecond)
}

func TestStoreHasTablesReadOnceOrAgain(t *testing.T) {
	runOnKinds(t, testenv.All, func(f *fixture) {
		f.scanner.AddDatabase(f.db)
		f.exec("CREATE TABLE sales_1 (id INT PRIMARY KEY)", "INSERT INTO sales_1 VALUES (5)")
		require.NoError(f, f.checkTables(f.Context()))
		for _, key := range []int64{6, 7} {
			f.exec(fmt.Sprintf("INSERT INTO sales_1 VALUES (%d)", key))
			f.requireMaxKey(key-1, false)
			f.requireMaxKey(key, true)
		}
	})
}

func TestStoreHasUnindexedSiblingsScanned(t *testing.T) {
	runOnKinds(t, []testenv.Kind{testenv.Postgres}, func(f *fixture) {
		f.scanner.AddDatabase(f.db)
		f.exec("CREATE TABLE sales_0 (id INT)", "CREATE TABLE sales_1 AS SELECT generate_series(1, 20000) AS id")
		require.NoError(f, f.checkTables(f.Context()))
		f.requireMaxKey(20000, false)
	})
}

func TestFrozenDatabaseFailsOnlyTheStore(t *testing.T) {
	runOnKinds(t, []testenv.Kind{testenv.MySQL}, func(f *fixture) {
		f.exec("CREATE TABLE sales (id INT PRIMARY KEY)", "INSERT INTO sales VALUES (5)")
		proxy := testenv.StartProxy(f, f.Addr)
		frozen := f.At(proxy.Addr).Open(f)
		proxy.Hold(true, true)
		f.scanner.AddDatabase(f.db)
		f.scanner.AddDatabase(frozen)
		require.NoError(f, f.checkTables(f.Context()))

		cancelled, cancel := context.WithCancel(f.Context())
		cancel()
		require.ErrorIs(f, f.checkTables(cancelled), context.Canceled)
		require.Len(f, f.tracker.tasks, 1)
		for _, task := range f.tracker.tasks {
			require.False(f, task.waitUntil.After(time.Now()), "nobody waits again")
		}
		require.NoError(f, f.checkTables(f.Context()))
		_, err := f.scanTables(cancelled, false)
		require.ErrorContains(f, err, "sale.ID of the tables named like sales")

		require.NoError(f, testenv.Pool(f, frozen).Close())
		f.requireMaxKey(5, false)
		require.Len(f, f.scanner.databases, 1)
	})
}

func TestStoreWithALongTimeoutWaitsLongerForTables(t *testing.T) {
	runOnKinds(t, []testenv.Kind{testenv.Postgres}, func(f *fixture) {
		f.exec("CREATE TABLE sales (id INT PRIMARY KEY)", "INSERT INTO sales VALUES (5)")
		proxy := testenv.StartProxy(f, f.Addr)
		f.scanner.AddDatabase(f.At(proxy.Addr).Open(f))
		proxy.Hold(true, true)
		time.AfterFunc(maxWait+maxWait/4, func() { proxy.Hold(false, false) })
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		maxKey, err := f.scanTables(ctx, false)
		require.NoError(f, err)
		require.EqualValues(f, 5, maxKey)
	})
}

func TestTablesThatTheAccountMayNotRead(t *testing.T) {
	runOnKinds(t, testenv.Servers, func(f *fixture) {
		writer := f.Database
		writer.User = "writer_" + f.Name
		f.exec("CREATE TABLE sales_0 (id INT PRIMARY KEY)", "CREATE TABLE sales_1 (id INT PRIMARY KEY)", "CREATE USER "+writer.User,
			"GRANT INSERT ON sales_0 TO "+writer.User, "GRANT INSERT ON sales_1 TO "+writer.User)
		f.scanner.AddDatabase(writer.Open(f))
		f.requireMaxKey(0, true)

		f.exec("GRANT SELECT ON sales_0 TO " + writer.User)
		_, err := f.scanTables(f.Context(), true)
		require.ErrorContains(f, err, "sales_1", "an account that reads some shards is meant to read all")
	})
}

func TestMoreTablesThanOneQueryTakes(t *testing.T) {
	runOnKinds(t, testenv.All, func(f *fixture) {
		f.scanner.AddDatabase(f.db)
		for i := range 70 {
			f.exec(fmt.Sprintf("CREATE TABLE sales_%02d (id INT PRIMARY KEY)", i))
		}
		for i, name := range []string{"sales_00", "sales_69", "sales_33"} {
			f.exec(fmt.Sprintf("INSERT INTO %s VALUES (%d)", name, i+1))
			f.requireMaxKey(int64(i+1), true)
		}
	})
}
