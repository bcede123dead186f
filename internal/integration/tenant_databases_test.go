package integration_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

// A peakGauge records the largest value that it has had.
type peakGauge struct {
	mu            sync.Mutex
	current, peak int
}

func (g *peakGauge) add(delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.current += delta
	g.peak = max(g.peak, g.current)
}

// A countingConnector counts the connections that are open at once, except those of the
// application's pool. idgen opens its own from the same connector.
type countingConnector struct {
	driver      driver.Driver
	dsn         string
	connections *peakGauge
}

type applicationKey struct{}

func (c countingConnector) Driver() driver.Driver { return c.driver }

func (c countingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.driver.Open(c.dsn)
	if _, hasDeadline := ctx.Deadline(); err != nil || !hasDeadline || ctx.Value(applicationKey{}) != nil {
		return conn, err
	}
	c.connections.add(1)
	return countedConn{conn, c.connections}, nil
}

type countedConn struct {
	driver.Conn
	connections *peakGauge
}

func (c countedConn) Close() error {
	c.connections.add(-1)
	return c.Conn.Close()
}

// measureLiveHeap does not use HeapAlloc, which includes the garbage that running scans have made since the collection.
func measureLiveHeap() int64 {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	runtime.GC()
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64())
}

// The test measures memory and goroutines, so it does not run in parallel.
func TestScansOfManyDatabasesStayBounded(t *testing.T) {
	const (
		databaseCount, callerCount = 2000, 1000
		maxScanCount               = 16 // at once, of one field
		maxStored                  = 70
	)
	type TenantOrder struct {
		TenantID int64
		Number   int64
	}
	template := testenv.NewDatabase(t, testenv.SQLite)
	admin := template.Open(t)
	require.NoError(t, admin.Exec("CREATE TABLE tenant_orders (tenant_id bigint, number bigint, UNIQUE (number, tenant_id), UNIQUE (tenant_id, number)); PRAGMA journal_mode = DELETE").Error)
	content, err := os.ReadFile(template.Name)
	require.NoError(t, err)

	for name, tag := range map[string]string{"unscoped": "segment,prefix=order", "scoped": "segment,prefix=order,scope=TenantID"} {
		t.Run(name, func(t *testing.T) {
			plugin := idgen.Config{Timeout: 5 * time.Minute}.New(segment.New(testenv.NewDatabase(t, testenv.Postgres).Open(t)))
			defer func() { require.NoError(t, plugin.Close()) }()
			require.NoError(t, plugin.Tag(&TenantOrder{}, "Number", tag))
			var connections peakGauge
			handles, directory := make([]*gorm.DB, databaseCount), t.TempDir()
			for i := range handles {
				path := filepath.Join(directory, fmt.Sprint(i, ".db"))
				require.NoError(t, os.WriteFile(path, content, 0o600))
				pool := sql.OpenDB(countingConnector{testenv.Pool(t, admin).Driver(), path + "?_pragma=busy_timeout(60000)&_pragma=synchronous(off)", &connections})
				pool.SetMaxIdleConns(0)
				handles[i] = testenv.Open(t, template.Over(pool))
				require.NoError(t, handles[i].Use(plugin))
			}
			const insertRows = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < ?) INSERT INTO tenant_orders SELECT i, ? FROM n"
			require.NoError(t, handles[databaseCount-1].Exec(insertRows, callerCount, maxStored).Error)

			baseHeap, baseGoroutineCount := measureLiveHeap(), runtime.NumGoroutine()
			var remainingCount atomic.Int64
			remainingCount.Store(callerCount)
			for i := range callerCount {
				go func() {
					defer remainingCount.Add(-1)
					order := TenantOrder{TenantID: int64(i)}
					db := handles[i].WithContext(context.WithValue(context.Background(), applicationKey{}, true))
					if err := idgen.Fill(db, &order); assert.NoError(t, err) {
						assert.Greater(t, order.Number, int64(maxStored))
					}
				}()
			}
			var peakHeap int64
			var peakGoroutineCount int
			for ; remainingCount.Load() > 0; time.Sleep(time.Second) {
				peakGoroutineCount = max(peakGoroutineCount, runtime.NumGoroutine()-baseGoroutineCount-int(remainingCount.Load()))
				peakHeap = max(peakHeap, measureLiveHeap()-baseHeap)
			}
			retainedHeap := measureLiveHeap() - baseHeap
			t.Logf("scan connections %d, goroutines %d, peak heap %d MB, retained heap %d MB", connections.peak, peakGoroutineCount, peakHeap>>20, retainedHeap>>20)

			require.Positive(t, connections.peak)
			require.LessOrEqual(t, connections.peak, maxScanCount)
			require.Less(t, peakGoroutineCount, callerCount+10*maxScanCount) // a caller's request can have one
			require.Less(t, peakHeap, int64(200*databaseCount*callerCount))  // bytes for each pair of a waiting scope and a database
			require.Less(t, retainedHeap, int64(64<<20))
		})
	}
}
