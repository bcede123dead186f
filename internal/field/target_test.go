package field

import (
	"context"
	"log/slog"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/maxkey"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type sale struct{ ID int64 }

func runOnServers(t *testing.T, test func(*testing.T, testenv.Kind, *gorm.DB)) {
	for _, kind := range testenv.Servers {
		t.Run(string(kind), func(t *testing.T) { test(t, kind, testenv.NewDatabase(t, kind).Open(t)) })
	}
}

func execSQL(t *testing.T, db *gorm.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		require.NoError(t, db.Exec(statement).Error)
	}
}

func newTarget(t *testing.T, db *gorm.DB, table string) *Target {
	db = db.Table(table)
	require.NoError(t, db.Statement.Parse(&sale{}))
	return &Target{DB: db, Model: db.Statement.Schema, State: &TableState{}}
}

func TestPrepareFitsEveryField(t *testing.T) {
	runOnServers(t, func(t *testing.T, kind testenv.Kind, db *gorm.DB) {
		columnTypes := map[string]catalog.Limits{
			"BIGINT": {}, "TEXT": {}, "INT": {Max: math.MaxInt32}, "SMALLINT": {Max: math.MaxInt16},
			"DECIMAL(6,2)": {Max: 9999}, "VARCHAR(4)": {Size: 4}, "CHAR(36)": {Size: 36},
		}
		if kind == testenv.Postgres {
			execSQL(t, db, "CREATE DOMAIN short AS VARCHAR(5)")
			columnTypes["short"], columnTypes["UUID"] = catalog.Limits{Size: 5}, catalog.Limits{}
		} else {
			columnTypes["MEDIUMINT UNSIGNED"], columnTypes["BINARY(16)"] = catalog.Limits{Max: 1<<24 - 1}, catalog.Limits{}
		}
		for columnType, expected := range columnTypes {
			execSQL(t, db, "CREATE TABLE things (code "+columnType+")")
			actual := catalog.Limits{Max: -1}
			uncounted := &Field{Schema: &schema.Field{DBName: "code"}, applyLimits: func(limits catalog.Limits) error {
				actual = limits
				return nil
			}}
			require.NoError(t, newTarget(t, db, "things").Prepare([]*Field{uncounted}))
			require.Equal(t, expected, actual, columnType)
			execSQL(t, db, "DROP TABLE things")
		}
	})
}

// These are the steps of Plugin.Ready.
func TestLimitComesFromTheOwnTableAndLowerBoundFromAllSiblings(t *testing.T) {
	runOnServers(t, func(t *testing.T, _ testenv.Kind, db *gorm.DB) {
		execSQL(t, db, "CREATE TABLE sales (id INT PRIMARY KEY)", "CREATE TABLE sales_1 (id SMALLINT PRIMARY KEY)", "INSERT INTO sales_1 VALUES (5)")
		logger := slog.New(slog.DiscardHandler)
		runtime, scanner := allocator.NewRuntime(allocator.Settings{Timeout: time.Minute, Logger: logger}), maxkey.NewScanner(logger)
		defer runtime.Close(func() []*allocator.Sequence { return nil })
		defer scanner.Close()
		scanner.AddDatabase(db)
		source := strategies.Source{Dense: true, Reserve: func(_ context.Context, req strategies.Request) (strategies.Block, error) {
			return strategies.Block{First: req.Floor + 1, Count: req.Count}, nil
		}}
		store, target := NewStore("sale", "sale", nil, source, runtime, scanner), newTarget(t, db, "sales")
		f, err := NewCounter(target.Model.PrioritizedPrimaryField, Options{HasPrefix: true}, store)
		require.NoError(t, err)
		f.Counter.AddTables(catalog.Name{Table: "sales"})

		require.NoError(t, target.Prepare([]*Field{f}))
		tracker := getTracker(store.Sequence.Base)
		// CheckTables leaves a slow scan to the background.
		require.Eventually(t, func() bool { return store.CheckTables(t.Context()) == nil && tracker.IsComplete() }, 20*time.Second, time.Millisecond)
		keyAllocator, keys := f.Counter.single.Load().allocator, make([]int64, 1)
		require.EqualValues(t, math.MaxInt32, keyAllocator.MaxKey())
		require.EqualValues(t, 5, tracker.MaxKey())
		require.NoError(t, keyAllocator.Fill(t.Context(), keys))
		require.Equal(t, []int64{6}, keys)
	})
}
