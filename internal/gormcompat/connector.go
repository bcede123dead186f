package gormcompat

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"reflect"
	"sync"
	"time"
)

const (
	// cancelGracePeriod is the time that a driver has to return by itself after its context ends.
	cancelGracePeriod = 100 * time.Millisecond
	// maxAbandonedConnects limits, for each pool, the goroutines and sockets that wait for a frozen server.
	maxAbandonedConnects = 64
	// maxWrapperDepth ends the search through wrappers that refer to each other.
	maxWrapperDepth = 8
)

// Connector returns the connector of pool. The result has no Close method, so closing a second pool
// that is built on it does not affect the first. Its Connect returns when the context ends, even if
// the driver's does not. If sql.DB lacks the expected field, Connect fails.
func Connector(pool *sql.DB) driver.Connector {
	return cancelableConnector{findConnector(pool, pool.Driver), pool}
}

func findConnector[Pool any](pool *Pool, getDriver func() driver.Driver) driver.Connector {
	connector, err := readField[driver.Connector](pool, "connector")
	if err != nil {
		return failingConnector{err: err, getDriver: getDriver}
	}
	return connector
}

type failingConnector struct {
	err       error
	getDriver func() driver.Driver
}

func (c failingConnector) Connect(context.Context) (driver.Conn, error) { return nil, c.err }
func (c failingConnector) Driver() driver.Driver                        { return c.getDriver() }

// A cancelableConnector abandons a handshake that outlasts its context, as those of lib/pq do.
type cancelableConnector struct {
	driver.Connector
	pool *sql.DB
}

func (c cancelableConnector) Connect(ctx context.Context) (driver.Conn, error) {
	if count := addAbandonedConnects(c.pool, 0); count >= maxAbandonedConnects {
		return nil, fmt.Errorf("%d connection attempts still wait for the server after their deadline (set connect_timeout in the DSN)", count)
	}
	var conn driver.Conn
	done := make(chan error, 1)
	go func() {
		var err error
		conn, err = c.Connector.Connect(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return conn, err
	case <-ctx.Done():
	}
	addAbandonedConnects(c.pool, 1)
	go func() {
		defer addAbandonedConnects(c.pool, -1)
		if <-done == nil {
			_ = conn.Close() // it was never used
		}
	}()
	return nil, fmt.Errorf("cannot connect: %w", ctx.Err())
}

// abandonedConnects is global because each scan builds its own connector.
var abandonedConnects = struct {
	sync.Mutex
	countByPool map[*sql.DB]int
}{countByPool: map[*sql.DB]int{}}

// addAbandonedConnects returns the new count of pool.
func addAbandonedConnects(pool *sql.DB, delta int) int {
	abandonedConnects.Lock()
	defer abandonedConnects.Unlock()
	count := abandonedConnects.countByPool[pool] + delta
	abandonedConnects.countByPool[pool] = count
	if count == 0 {
		delete(abandonedConnects.countByPool, pool)
	}
	return count
}

// RunCancelable calls work, which uses conn, and closes the socket of conn if work outlasts ctx.
// lib/pq only asks the server to cancel a statement, and then waits for a reply without a deadline.
func RunCancelable(ctx context.Context, conn *sql.Conn, work func() error) error {
	var socket net.Conn
	_ = conn.Raw(func(driverConn any) error { // if conn is closed, work reports that
		socket, _ = findWrappedField[driver.Conn](reflect.ValueOf(driverConn), "net.Conn", 0).(net.Conn)
		return nil
	})
	if socket == nil {
		return work()
	}
	stop := context.AfterFunc(ctx, func() {
		time.AfterFunc(cancelGracePeriod, func() { _ = socket.Close() })
	})
	err := work()
	if stop() {
		return err
	}
	_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // removes it from the pool
	if err != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// BorrowsConnections reports whether a pool takes its connections from a pgxpool, as one from pgx's
// OpenDBFromPool does. It looks through connectors that wrap others.
func BorrowsConnections(pool *sql.DB) bool { return hasSourcePool(pool) }

func hasSourcePool[Pool any](pool *Pool) bool {
	connector, _ := readField[driver.Connector](pool, "connector") // Connector reports the error
	return findWrappedField[driver.Connector](reflect.ValueOf(connector), "*pgxpool.Pool", 0) != nil
}

// findWrappedField returns the first non-nil field of owner whose declared type is typeName, or nil. It
// also searches the fields whose declared type implements Wrapped, and reads no others, since other
// goroutines may write to those. Field names do not matter.
func findWrappedField[Wrapped any](owner reflect.Value, typeName string, depth int) any {
	for owner.Kind() == reflect.Interface || owner.Kind() == reflect.Pointer {
		owner = owner.Elem()
	}
	if owner.Kind() != reflect.Struct || depth > maxWrapperDepth {
		return nil
	}
	if !owner.CanAddr() { // an unexported field is readable only through its address
		addressable := reflect.New(owner.Type()).Elem()
		addressable.Set(owner)
		owner = addressable
	}
	for i := range owner.NumField() {
		field := owner.Field(i)
		isMatch := field.Type().String() == typeName
		if !isMatch && !field.Type().Implements(reflect.TypeFor[Wrapped]()) || field.IsZero() {
			continue
		}
		field = reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
		if isMatch {
			return field.Interface()
		}
		if found := findWrappedField[Wrapped](field, typeName, depth+1); found != nil {
			return found
		}
	}
	return nil
}
