package scenarios_test

import (
	"cmp"
	"context"
	"database/sql"
	"runtime"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
)

// handleReferences has weak pointers to the memory of a closed handle.
type handleReferences struct {
	pool   weak.Pointer[sql.DB]
	schema weak.Pointer[schema.Schema]
}

// createOnTemporaryHandle avoids testenv.Open, whose cleanup function would retain the pool.
func (p process) createOnTemporaryHandle(tenantID int64) handleReferences {
	dialector := p.database.Dialector()
	if p.isGapless { // which counts only on the pools that were passed to gapless.New
		dialector = p.database.Over(testenv.Pool(p.T, p.db))
	}
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	require.NoError(p, err)
	require.NoError(p, db.Use(p.plugin))
	result := db.Create(&Order{TenantID: tenantID})
	require.NoError(p, result.Error)

	references := handleReferences{schema: weak.Make(result.Statement.Schema)}
	if !p.isGapless {
		pool := testenv.Pool(p.T, db)
		references.pool = weak.Make(pool)
		require.NoError(p, pool.Close())
	}
	return references
}

func TestClosedHandlesAreGarbageCollected(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		// The plugin drops closed handles when it gets new ones, so the last ones may remain.
		const handleCount, maxRetainedCount = 12, 3
		f.createOrderTables("orders")
		p := f.startProcess(processOptions{})
		p.createOrder(1)
		var handles []handleReferences
		for i := range int64(handleCount) {
			handles = append(handles, p.createOnTemporaryHandle(i+2))
		}

		retainedCount := handleCount
		// An object with a cleanup function takes more than one cycle.
		for cycle := 0; cycle < 10 && retainedCount > maxRetainedCount; cycle++ {
			runtime.GC()
			retainedCount = 0
			for _, handle := range handles {
				if handle.pool.Value() != nil || handle.schema.Value() != nil {
					retainedCount++
				}
			}
		}
		require.LessOrEqual(f, retainedCount, maxRetainedCount)
	})
}

// loggingStrategy is a user's decorator. Embedding the interface hides all other methods of the strategy.
type loggingStrategy struct {
	strategies.Strategy
	reserveCount *atomic.Int64
}

func (s loggingStrategy) Open(spec strategies.Spec) (strategies.Source, error) {
	source, err := s.Strategy.Open(spec)
	reserve := source.Reserve
	source.Reserve = func(ctx context.Context, request strategies.Request) (strategies.Block, error) {
		s.reserveCount.Add(1)
		return reserve(ctx, request)
	}
	return source, err
}

func (f fixture) startWrappedProcess() (_ process, reserveCount *atomic.Int64) {
	reserveCount = new(atomic.Int64)
	return f.startProcess(processOptions{wrap: func(strategy strategies.Strategy) strategies.Strategy {
		return loggingStrategy{strategy, reserveCount}
	}}), reserveCount
}

func TestWrappedStrategyKeepsItsBehaviour(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		f.createOrderTables("orders")
		f.insertRange("orders", "(1, %d)", 1, 3)
		p, _ := f.startWrappedProcess()
		p.requireReady(&Order{})
		require.EqualValues(f, 4, p.createOrder(1))

		// The UPDATE takes SQLite's write lock, so the store must then use this transaction.
		require.ErrorIs(f, p.db.Transaction(func(tx *gorm.DB) error {
			updateErr := tx.Exec("UPDATE orders SET tenant_id = 1 WHERE tenant_id = 1 AND serial_no = 1").Error
			_, createErr := insertOrder(tx, 1)
			return cmp.Or(updateErr, createErr, errRollback)
		}), errRollback)
		number := p.createOrder(1)
		f.requireContinuation(4, number)

		expected := number + 1
		if f.isScoped {
			expected = 1
		}
		require.Equal(f, expected, p.createOrder(2))
	})
}

// A gapless source has no Reserve to wrap.
func TestWrappedStrategyObservesReservations(t *testing.T) {
	runMatrix(t, testenv.All, segmentCounters, func(f fixture) {
		f.createOrderTables("orders")
		p, reserveCount := f.startWrappedProcess()
		p.createOrder(1)
		require.Positive(f, reserveCount.Load())
	})
}
