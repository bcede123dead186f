package scenarios_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

// A queryHook runs before each query, and with an empty query before each new connection. Its error
// replaces the result.
type queryHook func(ctx context.Context, query string) error

// openWithHook returns a handle on the fixture's database. hook also covers the connections that
// idgen opens for itself, since they come from the same connector.
func (f fixture) openWithHook(hook queryHook, config ...gorm.Config) *gorm.DB {
	pool := sql.OpenDB(hookedConnector{testenv.Pool(f.T, f.admin).Driver(), f.database.DSN(), hook})
	return testenv.Open(f.T, f.database.Over(pool), config...)
}

type hookedConnector struct {
	driver driver.Driver
	dsn    string
	hook   queryHook
}

func (c hookedConnector) Driver() driver.Driver { return c.driver }

func (c hookedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	if err := c.hook(ctx, ""); err != nil {
		return nil, err
	}
	conn, err := c.driver.Open(c.dsn)
	if err != nil {
		return nil, err
	}
	return hookedConn{conn.(contextConn), c.hook}, nil
}

// contextConn is what the drivers of all four databases implement.
type contextConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
}

type hookedConn struct {
	contextConn
	hook queryHook
}

func (c hookedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.hook(ctx, query); err != nil {
		return nil, err
	}
	return c.contextConn.QueryContext(ctx, query, args)
}

func (c hookedConn) CheckNamedValue(value *driver.NamedValue) error {
	if checker, isChecker := c.contextConn.(driver.NamedValueChecker); isChecker {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

// shardTable is a sibling of orders that no create writes to, so only a scan reads it.
const shardTable = "orders_1"

func isShardScan(query string) bool {
	return strings.Contains(query, shardTable) && strings.Contains(query, "serial_no")
}

// A scanGate blocks each scan of shardTable until release is called, as a table lock would.
type scanGate struct {
	scanCount atomic.Int64 // of the scans that have started
	released  chan struct{}
	release   func()
}

func newScanGate() *scanGate {
	released := make(chan struct{})
	return &scanGate{released: released, release: sync.OnceFunc(func() { close(released) })}
}

func (g *scanGate) blockScan(ctx context.Context, query string) error {
	if !isShardScan(query) {
		return nil
	}
	g.scanCount.Add(1)
	select {
	case <-g.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
