// Package sqlstore is what the strategies that keep their state in SQL share: connections of their
// own, and the means to tell that a server or a table may have lost commits.
package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	poolSize     = 4
	connLifetime = 5 * time.Minute
)

// DB is one server, reached apart from the application's transactions.
type DB struct {
	*dialect.Dialect
	// Access says how the connections relate to the application's.
	Access strategies.Access

	pool         *sql.DB // our own, except on SQLite
	maxIdle      int
	dsn          string        // on SQLite
	turn         chan struct{} // held while SQLite is used, or while the topology is validated
	servers      servers
	statements   statements
	tableIDs     sync.Map // tableKey to int64
	gracePeriods sync.Map // a *MissingRowGracePeriod for the name of each table
}

// Open prepares access to the database behind db. It does no I/O.
func Open(db *gorm.DB) (*DB, error) {
	if db == nil || db.Config == nil || db.Dialector == nil {
		return nil, errors.New("a *gorm.DB passed to New is nil")
	}
	d := &DB{Dialect: dialect.Named(db.Name()), turn: make(chan struct{}, 1)}
	if d.Dialect == nil {
		return nil, unsupported(db.Name())
	}
	appPool, err := gormcompat.RootPool(db)
	if err != nil {
		return nil, fmt.Errorf("the store has no *sql.DB: %w", err)
	}
	if d.Embedded {
		d.pool, d.dsn = appPool, gormcompat.DSN(db.Dialector)
		d.Access = sqliteAccess(d.dsn)
		return d, nil
	}
	// A pool of our own, so that a reservation neither waits for the application's transactions
	// nor is rolled back with one.
	d.pool = sql.OpenDB(connector{gormcompat.Connector(appPool), &d.Store})
	if !gormcompat.BorrowsConnections(appPool) { // or idle ones would starve the application
		d.Access, d.maxIdle = strategies.Independent, poolSize
	}
	if d.Dialect == dialect.Postgres { // behind PgBouncer, the connections come from the application's pool too
		d.Access = strategies.Shared
	}
	d.statements.byText = map[string]*sql.Stmt{}
	d.pool.SetMaxOpenConns(poolSize)
	d.pool.SetMaxIdleConns(d.maxIdle)
	d.pool.SetConnMaxLifetime(connLifetime)
	return d, nil
}

func unsupported(product string) error {
	return fmt.Errorf("%s is not supported as a store (use MySQL, MariaDB, PostgreSQL or SQLite)", product)
}

// Close closes the pool if it is ours.
func (d *DB) Close() {
	if d != nil && !d.Embedded {
		_ = d.pool.Close() // it fails only to say goodbye to a server that is gone
	}
}

// Run calls work with one connection on which each statement commits by itself. The exception is
// a tx from JoinTransaction: then the statement's connection is used. tx may be nil.
func (d *DB) Run(ctx context.Context, tx strategies.Executor, work func(Conn) error) (err error) {
	if d.Embedded {
		return d.runOnSQLite(ctx, tx, work)
	}
	err = d.validateTopology(ctx)
	if err == nil {
		err = d.withConn(ctx, func(c Conn) error {
			for {
				if err := work(c); !d.LostRace(err) || ctx.Err() != nil {
					return err
				}
			}
		})
	}
	return d.finishRequest(err)
}

// LostRace reports whether a statement failed only because another changed its row at the same time.
func (d *DB) LostRace(err error) bool {
	return d.Store.Retry != "" && dialect.HasCode(err, d.Store.Retry)
}

// Reconnect closes the idle connections.
func (d *DB) Reconnect() {
	d.pool.SetMaxIdleConns(0)
	d.pool.SetMaxIdleConns(d.maxIdle)
}

func (d *DB) withConn(ctx context.Context, work func(Conn) error) error {
	conn, err := d.pool.Conn(ctx)
	if err != nil {
		return wrapPermissionError(err)
	}
	defer func() { _ = conn.Close() }() // which only returns it to the pool
	return gormcompat.RunCancelable(ctx, conn, func() error { return work(d.On(ctx, conn)) })
}

// finishRequest handles the result of a request on the store's own connections.
func (d *DB) finishRequest(err error) error {
	if err == nil || backend.IsScanRequired(err) {
		return err
	}
	d.Reconnect() // after a failover the idle connections are dead, or lead to the demoted server
	return d.AddTimeoutHint(err)
}

// AddTimeoutHint adds the likely cause to an error that is a timeout.
func (d *DB) AddTimeoutHint(err error) error {
	if errors.Is(err, context.DeadlineExceeded) && d.Store.TimeoutHint != "" {
		return fmt.Errorf("%w (%s)", err, d.Store.TimeoutHint)
	}
	return err
}

func (d *DB) inTurn(ctx context.Context, work func() error) error {
	select {
	case d.turn <- struct{}{}:
		defer func() { <-d.turn }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A connector opens connections as the application does, and then sets them up for a store.
type connector struct {
	driver.Connector
	sql *dialect.StoreSQL
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	execer, ok := conn.(driver.ExecerContext)
	if err != nil || !ok || c.sql.Session == "" {
		return conn, err
	}
	if _, err := execer.ExecContext(ctx, c.sql.Session, nil); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	_, _ = execer.ExecContext(ctx, c.sql.OptionalSession, nil)
	return conn, nil
}
