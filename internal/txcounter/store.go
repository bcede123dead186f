// Package txcounter keeps the counters of gapless numbers. They live in the database being written and
// move inside the transaction of the row, so a rollback or a restore takes both back together.
package txcounter

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// Table returns the definition of the table of counters. The empty name is the default.
func Table(name string) sqlstore.Table {
	return sqlstore.Table{Name: cmp.Or(name, "idgen_counters"), Columns: []string{
		"name VARCHAR(128) NOT NULL PRIMARY KEY",
		"last_number BIGINT NOT NULL",
	}}
}

// Store is the counters in any number of databases. It implements gormbackend.TransactionalCounter.
type Store struct {
	// Err says what is wrong with the settings.
	Err error

	table           sqlstore.Table
	timeout         atomic.Int64
	connectionSlots chan struct{}
	electingTxs     sync.Map // weak pointers to the transactions that have held an election

	mu               sync.Mutex // never held during I/O
	databases        map[*sql.DB]*database
	databaseByPrefix map[string]*database // of the prefixes without a scope
	closed           bool
	sweepSize        int // the size of databases at which the closed ones are deleted
}

// Open prepares the databases. It does no I/O.
func Open(table string, dbs ...*gorm.DB) *Store {
	s := &Store{table: Table(table), databases: map[*sql.DB]*database{}, databaseByPrefix: map[string]*database{}}
	s.connectionSlots = make(chan struct{}, maxConnections)
	s.Err = s.table.Check()
	for _, db := range dbs {
		added, err := s.add(db)
		s.Err = errors.Join(s.Err, err)
		if err == nil {
			added.isUsed.Store(true)
		}
	}
	return s
}

// SetTimeout limits work on the store's own connections for callers without a deadline. It must be
// called before the first number is taken.
func (s *Store) SetTimeout(d time.Duration) { s.timeout.Store(int64(d)) }

func (s *Store) add(db *gorm.DB) (*database, error) {
	store, err := sqlstore.Open(db)
	if err != nil {
		return nil, err
	}
	store.Close()
	pool, _ := gormcompat.RootPool(db) // Open has found it
	if len(s.databases) >= s.sweepSize {
		maps.DeleteFunc(s.databases, func(pool *sql.DB, _ *database) bool { return gormcompat.IsClosed(pool) })
		s.sweepSize = 2 * len(s.databases)
	}
	if s.databases[pool] == nil {
		s.databases[pool] = &database{
			DB: store, pool: pool, store: s, table: s.table, handle: &gorm.DB{Config: &gorm.Config{Dialector: db.Dialector, ConnPool: pool}},
			connectionSlots: make(chan struct{}, maxConnectionsPerDatabase), created: map[string]bool{},
		}
	}
	return s.databases[pool], nil
}

// AddDatabase implements gormbackend.TransactionalCounter.
func (s *Store) AddDatabase(db *gorm.DB, isUsed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if added, err := s.add(db); err == nil && isUsed { // a gapless create reports the error
		added.isUsed.Store(true)
	}
}

// findDatabase returns the database that stmt writes to.
func (s *Store) findDatabase(stmt *gorm.DB) (db *database, err error) {
	root, _ := gormcompat.RootPool(stmt)
	pool := cmp.Or(gormcompat.PoolOf(stmt.Statement.ConnPool), root)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch db = s.databases[pool]; {
	case s.closed:
		return nil, strategies.ErrClosed
	case pool == nil:
		return nil, misconfigured(errors.New("the database has no *sql.DB"))
	case db == nil: // dbresolver has chosen another pool
		if db, err = s.add(&gorm.DB{Config: &gorm.Config{Dialector: stmt.Dialector, ConnPool: pool}}); err != nil {
			return nil, misconfigured(err)
		}
	}
	return db, nil
}

func misconfigured(err error) error {
	return fmt.Errorf("%w: %w: %w", strategies.ErrUnavailable, strategies.ErrMisconfigured, err)
}

func (s *Store) listDatabases() []*database {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.databases)), func(db *database) bool { return gormcompat.IsClosed(db.pool) })
}

// Prepare implements gormbackend.TransactionalCounter.
func (s *Store) Prepare(stmt *gorm.DB) error {
	db, err := s.findDatabase(stmt)
	if err != nil {
		return err
	}
	return db.prepare(stmt.Statement.Context, nil)
}

// IncrementCounters implements gormbackend.TransactionalCounter.
func (s *Store) IncrementCounters(stmt *gorm.DB, amounts map[string]int64) (map[string]int64, error) {
	db, err := s.findDatabase(stmt)
	if err != nil {
		return nil, err
	}
	db.isUsed.Store(true)
	return db.add(db.joinStatement(stmt), amounts)
}

// ReadCounter implements gormbackend.TransactionalCounter.
func (s *Store) ReadCounter(stmt *gorm.DB, name string) (value int64, err error) {
	db, err := s.findDatabase(stmt)
	if err != nil {
		return 0, err
	}
	c := db.joinStatement(stmt)
	table, err := db.resolveTable(c, name)
	if err != nil {
		return 0, err
	}
	err = c.Query("SELECT last_number FROM {table} WHERE name = {name}", sqlstore.Args{"table": table, "name": name}, sqlstore.Into(&value))
	return value, err
}

// Source returns what the plugin needs to know. It has no Reserve, since no number can be had
// outside a row's transaction.
func (s *Store) Source() (strategies.Source, error) {
	abilities := &backend.Backend{GORM: &gormbackend.Backend{Transactional: s, Aliases: s}, Close: s.Close}
	return strategies.Source{Options: []string{"prefix", "scope"}, Dense: true, Check: s.checkDatabases, Backend: abilities}, s.Err
}

func (s *Store) checkDatabases(ctx context.Context, _ strategies.Request) (err error) {
	used := slices.DeleteFunc(s.listDatabases(), func(db *database) bool { return !db.isUsed.Load() })
	for databases := range slices.Chunk(used, maxConnections) {
		errs := make([]error, len(databases))
		var checks sync.WaitGroup
		for i, db := range databases {
			checks.Go(func() { errs[i] = db.check(ctx) })
		}
		checks.Wait()
		err = cmp.Or(err, cmp.Or(errs...))
	}
	return err
}

// Close makes later creates fail with ErrClosed.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return nil
}
