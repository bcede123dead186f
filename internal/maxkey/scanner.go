package maxkey

import (
	"cmp"
	"context"
	"database/sql"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
)

const (
	connectTimeout = 5 * time.Second
	scanTimeout    = 10 * time.Minute // a scan of large tables is slow
	// maxParallelScans limits the workers, and so the connections, of one TableSet, whose databases may share a server.
	maxParallelScans = 16
)

// Scanner is the databases that have one plugin.
type Scanner struct {
	logger  *slog.Logger
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// version counts the databases and sources that were added, so that a Tracker can tell that it is behind.
	version atomic.Int64
	// lastEpoch is the latest Tracker.Epoch.
	lastEpoch atomic.Int64
	warnings  sync.Map // the texts that WarnOnce has logged
	// borrowMu lets one scan at a time take an idle connection. A second would open a new one.
	borrowMu sync.Mutex

	mu        sync.Mutex // guards what follows, all queues and all TableSets; never held during I/O
	databases map[*sql.DB]*database
	sweepSize int // the size of databases at which the closed ones are deleted
}

type database struct {
	pool      *sql.DB
	dialector gorm.Dialector
	version   int64
	queues    map[*source]*queue
}

// NewScanner returns a scanner without databases.
func NewScanner(logger *slog.Logger) *Scanner {
	s := &Scanner{logger: logger, databases: map[*sql.DB]*database{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// LastEpoch returns a number that the Epoch of a tracker exceeds only after a later loss.
func (s *Scanner) LastEpoch() int64 { return s.lastEpoch.Load() }

// Close ends all scans.
func (s *Scanner) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.workers.Wait()
}

// AddDatabase registers a database, and those of its dbresolver. A resolver that comes later opens
// its databases with the plugins of db, which brings each of them here.
func (s *Scanner) AddDatabase(db *gorm.DB) {
	if dialect.Named(db.Name()) == nil {
		return
	}
	add := func(pool gorm.ConnPool) error {
		s.addPool(gormcompat.PoolOf(pool), db.Dialector)
		return nil
	}
	_ = add(db.ConnPool)
	for _, plugin := range db.Plugins {
		if resolver, isResolver := plugin.(interface {
			Call(func(gorm.ConnPool) error) error
		}); isResolver {
			_ = resolver.Call(add) // add does not fail
		}
	}
}

func (s *Scanner) addPool(pool *sql.DB, dialector gorm.Dialector) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pool == nil || s.databases[pool] != nil {
		return
	}
	if len(s.databases) >= s.sweepSize {
		s.deleteClosedLocked()
	}
	s.databases[pool] = &database{pool, dialector, s.version.Add(1), map[*source]*queue{}}
}

func (s *Scanner) deleteClosedLocked() {
	maps.DeleteFunc(s.databases, func(pool *sql.DB, _ *database) bool { return gormcompat.IsClosed(pool) })
	s.sweepSize = 2 * len(s.databases)
}

// TableSet is the columns that share counters, each in the tables with some base names.
type TableSet struct {
	// HasCounter reports whether the store has a counter of the set other than newNames. db is the
	// database being written, or nil. HasCounter is nil if the store cannot tell, and is set before the first scan.
	HasCounter func(ctx context.Context, db *gorm.DB, newNames []string) (bool, error)
	// HasRowFilter is set once a scan has left out a table under row-level security.
	HasRowFilter atomic.Bool

	scanner     *Scanner
	sources     map[sourceID]*source
	pending     []*queue // whose running task waits for a worker
	workerCount int
}

// A source is one column in the tables with one base name.
type source struct {
	set      *TableSet
	column   *Column
	baseName catalog.Name
	version  int64
}

// A sourceID is the same for a model on every database, so that a set keeps no closed one alive.
type sourceID struct {
	model         reflect.Type
	field, column string
	baseName      catalog.Name
}

// NewTableSet returns a set without tables.
func (s *Scanner) NewTableSet() *TableSet {
	return &TableSet{scanner: s, sources: map[sourceID]*source{}}
}

// AddTables adds a column in a table and in its siblings.
func (set *TableSet) AddTables(column *Column, table catalog.Name) {
	id := sourceID{column.Field.Schema.ModelType, column.Field.BindName(), column.Field.DBName, table.TrimSuffix()}
	set.scanner.mu.Lock()
	defer set.scanner.mu.Unlock()
	if set.sources[id] == nil {
		set.sources[id] = &source{set, column, id.baseName, set.scanner.version.Add(1)}
	}
}

// FindMaxKeysOn reads all tables of the set in the database of a statement, on its connection. own is
// the statement's column.
func (set *TableSet) FindMaxKeysOn(t *catalog.Table, own *Column, keys []Key, depth Depth) (Result, error) {
	ownTables, err := ListOwnTables(t, own, true)
	if err != nil {
		return Result{}, err
	}
	all := []Tables{ownTables}
	set.scanner.mu.Lock()
	sources := maps.Clone(set.sources)
	set.scanner.mu.Unlock()
	delete(sources, sourceID{own.Field.Schema.ModelType, own.Field.BindName(), own.Field.DBName, t.Name().TrimSuffix()})
	for _, other := range sources {
		if other.baseName.Schema == catalog.AnySchema { // too many tables for a create
			continue
		}
		tables, err := other.listTables(t.Unwrapped(), keys)
		if err != nil {
			return Result{}, err
		}
		all = append(all, tables)
	}
	merged := Result{MaxKeys: map[Key]int64{}, Skipped: ownTables.requireSelectOrStart()}
	for _, tables := range all {
		set.scanner.warnInsertOnly(tables)
		result, err := tables.FindMaxKeys(keys, depth)
		if err != nil {
			return Result{}, err
		}
		for key, maxKey := range result.MaxKeys {
			merged.MaxKeys[key] = max(merged.MaxKeys[key], maxKey)
		}
		merged.Skipped = cmp.Or(merged.Skipped, result.Skipped)
	}
	return merged, nil
}

// RunOnOwnConnection calls use with a new connection to the database of pool. It does not take one
// from the pool, since waiting transactions may hold them all.
func RunOnOwnConnection(ctx context.Context, pool *sql.DB, dialector gorm.Dialector, use func(catalog.Conn) error) error {
	if pool == nil {
		return gorm.ErrInvalidDB
	}
	own := sql.OpenDB(gormcompat.Connector(pool))
	defer func() { _ = own.Close() }()
	return runOnConnection(ctx, own, dialector, use)
}

func runOnConnection(ctx context.Context, pool *sql.DB, dialector gorm.Dialector, use func(catalog.Conn) error) error {
	connectCtx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := pool.Conn(connectCtx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return gormcompat.RunCancelable(ctx, conn, func() error { return use(catalog.Connect(ctx, dialector, conn)) })
}

// listQueuesLocked returns the queue of each source in each open database, unless both are as old as version.
func (set *TableSet) listQueuesLocked(version int64) (queues []*queue) {
	if version == set.scanner.version.Load() {
		return nil
	}
	hasNewSource := slices.ContainsFunc(slices.Collect(maps.Values(set.sources)), func(s *source) bool { return s.version > version })
	for _, db := range set.scanner.databases {
		if db.version <= version && !hasNewSource {
			continue
		}
		for _, s := range set.sources {
			if db.version <= version && s.version <= version {
				continue
			}
			if db.queues[s] == nil {
				db.queues[s] = &queue{database: db, source: s}
			}
			queues = append(queues, db.queues[s])
		}
	}
	return queues
}
