package scenarios_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

// startCreates creates an order for each tenant from 1 to tenantCount, each on its own goroutine.
// The result waits for them, and checks that each counter gave consecutive numbers above maxStored.
func (p process) startCreates(tenantCount int) (requireNumbers func(maxStored int64)) {
	numbers, errs := make([]int64, tenantCount), make([]error, tenantCount)
	var creates sync.WaitGroup
	for i := range tenantCount {
		creates.Go(func() { numbers[i], errs[i] = insertOrder(p.db, int64(i+1)) })
	}
	p.Cleanup(creates.Wait)
	return func(maxStored int64) {
		p.Helper()
		creates.Wait()
		expected := make([]int64, tenantCount)
		for i := range expected {
			require.NoError(p, errs[i], "tenant %d", i+1)
			expected[i] = maxStored + 1
			if !p.isScoped {
				expected[i] += int64(i)
			}
		}
		require.ElementsMatch(p, expected, numbers)
	}
}

// createShardTables creates orders and shardTable, and stores a row of each tenant in the latter.
// It returns the largest number of each counter.
func (f fixture) createShardTables(tenantCount int) (maxStored int64) {
	f.Helper()
	f.createOrderTables("orders", shardTable)
	if f.isScoped {
		f.insertRange(shardTable, "(%d, 7)", 1, tenantCount)
		return 7
	}
	f.insertRange(shardTable, "(%[1]d, %[1]d)", 1, tenantCount)
	return int64(tenantCount)
}

func TestScanThatExceedsTheTimeoutServesALaterCreate(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		const timeout = 250 * time.Millisecond
		maxStored := f.createShardTables(1)
		var isCanceled atomic.Bool
		db := f.openWithHook(func(ctx context.Context, query string) error {
			if !isShardScan(query) {
				return nil
			}
			select {
			case <-time.After(2 * timeout): // every scan is slow, so a restart never helps
				return nil
			case <-ctx.Done():
				isCanceled.Store(true)
				return ctx.Err()
			}
		})
		p := f.startProcess(processOptions{config: idgen.Config{Timeout: timeout}, handles: []*gorm.DB{db}})

		var number int64
		f.waitUntil("a create succeeds", func() bool {
			var err error
			number, err = insertOrder(p.db, 1)
			require.False(f, isCanceled.Load(), "the scan was canceled, and the create returned: %v", err)
			return err == nil
		})
		f.requireContinuation(maxStored, number)
	})
}

func TestBlockedScanDoesNotBlockAnotherSequence(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		const tenantCount = 8 // more than the connections of a store
		maxStored := f.createShardTables(tenantCount)
		gate := newScanGate()
		defer gate.release()
		// The store has its own database, since on SQLite a gapless create locks the whole file.
		p := f.startProcess(processOptions{handles: []*gorm.DB{f.openWithHook(gate.blockScan)}, store: f.addDatabase().admin})
		sequence, err := p.plugin.Sequence("segment,prefix=unrelated,step=1")
		require.NoError(f, err)

		requireNumbers := p.startCreates(tenantCount)
		f.waitUntil("a scan starts", func() bool { return gate.scanCount.Load() > 0 })
		ctx, cancel := context.WithTimeout(f.Context(), longTimeout/3) // before the blocked creates time out
		defer cancel()
		for expected := int64(1); expected <= 50; expected++ {
			key, err := sequence.Next(ctx)
			require.NoError(f, err)
			require.Equal(f, expected, key)
		}
		gate.release()
		requireNumbers(maxStored)
	})
}

func TestConcurrentFirstCreatesOfManyScopesSucceed(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		const tenantCount = 100
		maxStored := f.createShardTables(tenantCount)
		p := f.startProcess(processOptions{})
		pool := testenv.Pool(f.T, p.db)
		pool.SetMaxOpenConns(8)
		pool.SetMaxIdleConns(8)
		p.startCreates(tenantCount)(maxStored)
	})
}

// A gapless counter is absent here and in the next test: it scans one database, in its caller's transaction.
func TestWaitingCreatesShareAScan(t *testing.T) {
	runMatrix(t, testenv.All, segmentCounters, func(f fixture) {
		const tenantCount = 16
		f.createOrderTables("orders")
		shard := f.addDatabase()
		maxStored := shard.createShardTables(tenantCount)
		gate := newScanGate()
		defer gate.release()
		var waiterCount atomic.Int64
		config := idgen.Config{OnWait: func(context.Context, string) func(error) {
			waiterCount.Add(1)
			return nil
		}}
		handles := []*gorm.DB{f.database.Open(f.T), shard.openWithHook(gate.blockScan)}
		p := f.startProcess(processOptions{config: config, handles: handles, store: shard.admin})

		requireNumbers := p.startCreates(tenantCount)
		f.waitUntil("all creates wait", func() bool { return waiterCount.Load() >= tenantCount })
		gate.release()
		requireNumbers(maxStored)
		require.LessOrEqual(f, gate.scanCount.Load(), int64(tenantCount/4))
	})
}

func TestDatabasesAreScannedInParallel(t *testing.T) {
	runMatrix(t, testenv.All, segmentCounters, func(f fixture) {
		var handles []*gorm.DB
		var gates []*scanGate
		for i, shard := range []fixture{f, f.addDatabase(), f.addDatabase()} {
			shard.createOrderTables("orders", shardTable)
			shard.insertRange(shardTable, "(1, %d)", i+1, i+1)
			gate := newScanGate()
			defer gate.release()
			handles, gates = append(handles, shard.openWithHook(gate.blockScan)), append(gates, gate)
		}
		requireNumbers := f.startProcess(processOptions{handles: handles}).startCreates(1)
		for i, gate := range gates {
			f.waitUntil(fmt.Sprint("the scan of database ", i, " starts"), func() bool { return gate.scanCount.Load() > 0 })
		}
		for _, gate := range gates {
			gate.release()
		}
		requireNumbers(3)
	})
}

var (
	firstDay     = time.Date(2027, 5, 3, 12, 0, 0, 0, time.UTC)
	errShardDown = errors.New("the shard is unreachable")
)

// A shardOutage is two databases with daily numbers, of which the second can become unreachable.
type shardOutage struct {
	healthy, failing fixture
	isDown           atomic.Bool
	elapsedDays      atomic.Int64
}

func newShardOutage(f fixture) *shardOutage {
	outage := &shardOutage{healthy: f, failing: f.addDatabase()}
	outage.healthy.createDocumentTable("varchar(20)")
	outage.failing.createDocumentTable("varchar(20)")
	return outage
}

func (o *shardOutage) startProcess() process {
	config := gorm.Config{NowFunc: func() time.Time { return firstDay.AddDate(0, 0, int(o.elapsedDays.Load())) }}
	failing := o.failing.openWithHook(func(context.Context, string) error {
		if o.isDown.Load() {
			return errShardDown
		}
		return nil
	}, config)
	handles := []*gorm.DB{o.healthy.database.Open(o.healthy.T, config), failing}
	return o.healthy.startProcess(processOptions{handles: handles, codeFormat: "<yyyyMMdd>-%04d"})
}

func (o *shardOutage) failShardAtMidnight() {
	o.isDown.Store(true)
	o.elapsedDays.Add(1)
}

func TestNewPeriodStartsWhileAnotherShardIsDown(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		outage := newShardOutage(f)
		p := outage.startProcess()
		require.Equal(f, "20270503-0001", p.createDocument())
		outage.failShardAtMidnight()
		require.Equal(f, "20270504-0001", p.createDocument())
		require.Equal(f, "20270504-0002", p.createDocument())
	})
}

func TestFirstSegmentCounterFailsWhileAnotherShardIsDown(t *testing.T) {
	runMatrix(t, testenv.All, segmentCounters, func(f fixture) {
		outage := newShardOutage(f)
		p := outage.startProcess()
		outage.failShardAtMidnight()
		require.ErrorIs(f, p.db.Create(&Document{TenantID: 1}).Error, idgen.ErrUnavailable)
	})
}

// SQLite is absent because idgen detects no restore there, and gapless because it never skips.
func TestNewPeriodTakesTheRecoverySkipWhileAnotherShardIsDown(t *testing.T) {
	runMatrix(t, testenv.Servers, segmentCounters, func(f fixture) {
		outage := newShardOutage(f)
		first := outage.startProcess()
		first.createDocument()
		first.closePlugin()
		f.database.Load(f.T, f.database.Dump(f.T))

		second := outage.startProcess()
		outage.failShardAtMidnight()
		require.Greater(f, second.createDocument(), "20270504-0001")
	})
}
