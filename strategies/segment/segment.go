// Package segment takes dense keys 1, 2, 3, ... in blocks from a row of an SQL table.
//
//	ID int64 `idgen:"segment,prefix=order"`
//
// It works on MySQL 8+, MariaDB, PostgreSQL and SQLite, and creates its table when that is missing.
// After a restart, a failover or a restore, a sequence skips past the reservations that the server
// may have lost.
package segment

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/sqlcounter"
	"github.com/gorm-idgen/idgen/strategies"
)

const defaultStep = 1000

// Config holds the settings. A zero field means the default.
type Config struct {
	// Name is the strategy's name in tags. Default: "segment".
	Name string
	// Table has a row for each sequence. Default: "idgen_segments".
	Table string
	// Stride is the distance between the keys of one primary, at most 1024. Set it above the
	// number of primaries to leave room for more. Default: the number of primaries.
	Stride int
	// Margin is the least that a sequence skips when the server may have lost commits. By default
	// a bounded sequence skips 1/2,048 of its room, and any other to above all that it can have issued.
	Margin int64
	// AssumeDurable declares that the store never loses a commit, as with synchronous replication. A
	// restart or a failover then causes no jump, unless there is evidence of a loss. If the store
	// does lose commits, as when a backup is restored, keys can repeat.
	AssumeDurable bool
}

// Strategy is a value for idgen.New.
type Strategy struct {
	name     string
	counters *sqlcounter.Store
}

// New returns the strategy with default settings. Several databases are independent primaries,
// and every client must list them in the same order.
func New(dbs ...*gorm.DB) *Strategy { return Config{}.New(dbs...) }

// New returns the strategy with these settings.
func (c Config) New(dbs ...*gorm.DB) *Strategy {
	settings := sqlcounter.Settings{Table: c.Table, Stride: c.Stride, Margin: c.Margin, Step: defaultStep, AssumeDurable: c.AssumeDurable}
	return &Strategy{cmp.Or(c.Name, "segment"), sqlcounter.Open(dbs, settings)}
}

// Name implements strategies.Strategy.
func (s *Strategy) Name() string { return s.name }

// Validate says what is wrong with the settings. db.Use calls it.
func (s *Strategy) Validate() error { return s.counters.Err }

// Open implements strategies.Strategy.
func (s *Strategy) Open(spec strategies.Spec) (strategies.Source, error) {
	source, err := s.counters.Source(spec, spec.Prefix, nil)
	source.Options = append(source.Options, "scope")
	gormbackend.Attach(source).Aliases = s.counters
	return source, err
}

// Close closes the strategy's own connections. The plugin's Close calls it.
func (s *Strategy) Close() error { return s.counters.Close() }
