// Package snowflake stamps keys locally, inside ranges of time that it leases from an SQL table.
//
//	ID int64 `idgen:"snowflake"`
//
//	0 | 41 bits: milliseconds since the epoch | 10 bits: worker | 12 bits: sequence
//
// Config.Layout chooses other widths. Nobody assigns worker numbers. Keys are unique because the
// ranges leased on one worker never overlap. After a restart, a failover or a restore of the
// database, new leases skip the next two minutes, so keys can carry a time that far ahead until
// the clock catches up. The store is MySQL 8+, MariaDB, PostgreSQL or SQLite.
package snowflake

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// Config holds the settings. A zero field means the default.
type Config struct {
	// Name is the strategy's name in tags. Default: "snowflake".
	Name string
	// Table holds the leases. Default: "idgen_workers".
	Table string
	// Layout is Twitter, Sonyflake, JavaScript or your own. The first client stores it and the
	// epoch, and one that disagrees gets no keys.
	Layout Layout
	// Epoch is the zero of the time bits. Default: the layout's, or 2024-01-01 UTC.
	Epoch time.Time
	// FirstWorker and Workers are the range of worker numbers to lease from, for living beside
	// services that have fixed ones. Default: from 0, and all that the layout has.
	FirstWorker, Workers int
}

// Strategy is a value for idgen.New.
type Strategy struct {
	name      string
	err       error
	layout    Layout
	table     leaseTable
	generator keyGenerator

	renewing    chan struct{} // held during a renewal; guards what follows
	firstLeased time.Time
}

// New returns the strategy with default settings.
func New(db *gorm.DB) *Strategy { return Config{}.New(db) }

// New returns the strategy with these settings.
func (c Config) New(db *gorm.DB) *Strategy {
	s := &Strategy{name: cmp.Or(c.Name, "snowflake"), layout: withDefaults(c.Layout, c.Epoch), renewing: make(chan struct{}, 1)}
	l := &s.layout
	s.generator.layout = l
	s.err = l.check()
	if s.err != nil {
		return s
	}
	all := 1 << l.WorkerBits
	count := cmp.Or(c.Workers, all-c.FirstWorker)
	store, err := sqlstore.Open(db)
	if c.FirstWorker < 0 || count < 1 || count > all-c.FirstWorker {
		err = errors.Join(err, fmt.Errorf("%d Workers from FirstWorker %d are not within 0 to %d", count, c.FirstWorker, all-1))
	}
	s.table = leaseTable{
		db: store, table: sqlstore.WorkerTable(c.Table), firstWorker: int64(c.FirstWorker), lastWorker: int64(c.FirstWorker + count - 1),
		layout: l.stored(), epoch: l.Epoch.UnixMilli(), tickMillis: l.tickMillis(), endTime: l.tickMillis() << l.TimeBits,
	}
	s.err = errors.Join(err, s.table.table.Check())
	return s
}

// Name implements strategies.Strategy.
func (s *Strategy) Name() string { return s.name }

// Validate says what is wrong with the settings. db.Use calls it.
func (s *Strategy) Validate() error { return s.err }

// Open implements strategies.Strategy.
func (s *Strategy) Open(spec strategies.Spec) (strategies.Source, error) {
	if s.err != nil {
		return strategies.Source{}, s.err
	}
	if err := s.checkShards(spec.Options); err != nil {
		return strategies.Source{}, err
	}
	abilities := &backend.Backend{Probe: s.probe, Close: s.Close}
	if s.table.db.Embedded {
		join := func(stmt *gorm.DB) strategies.Executor { return sqlstore.JoinTransaction(stmt, s.table.db) }
		abilities.GORM = &gormbackend.Backend{JoinTransaction: join}
	}
	abilities.TimeoutHint = s.table.db.Store.TimeoutHint
	return strategies.Source{Reserve: s.reserve, Check: abilities.Check, Backend: abilities, Local: s.generator.generateKeys, Max: s.layout.lastKey(), Access: s.table.db.Access}, nil
}

// checkShards refuses a tag whose shards one process could not all reach.
func (s *Strategy) checkShards(options map[string]string) error {
	shards, _ := strconv.ParseInt(options["shards"], 10, 64)
	switch {
	case options["shard"] == "":
		return nil
	case s.layout.WorkerLowest:
		return errors.New("shard cannot be used with this Layout: its keys end in the worker, so a process cannot choose their remainder (use a layout that ends in the sequence, such as Twitter)")
	case shards > s.layout.keysPerTick():
		return fmt.Errorf("shards=%d is more than the %d sequence numbers of this Layout (give it more SequenceBits)", shards, s.layout.keysPerTick())
	}
	return nil
}
