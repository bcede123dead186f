// Package gapless gives numbers for people, such as those of invoices: exactly 1, 2, 3, ... for each
// scope and period.
//
//	Number string `idgen:"gapless,prefix=invoice,scope=TenantID,format=INV-<yyyy>-%06d"`
//
// The counter is a row in the database being written, and moves in the same transaction as the rows
// that it numbers. So creates on one counter take turns: each waits until the transaction before it
// has ended. It works on MySQL 8+, MariaDB, PostgreSQL and SQLite.
package gapless

import (
	"cmp"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/txcounter"
	"github.com/gorm-idgen/idgen/strategies"
)

// Config holds the settings. A zero field means the default.
type Config struct {
	// Name is the strategy's name in tags. Default: "gapless".
	Name string
	// Table has a row for each counter. Default: "idgen_counters".
	Table string
}

// Strategy is a value for idgen.New.
type Strategy struct {
	name     string
	counters *txcounter.Store
}

// New returns the strategy with default settings. Each database that has the plugin keeps the counters
// of its own rows. Ready checks dbs, and those on which Validate has met a gapless field.
func New(dbs ...*gorm.DB) *Strategy { return Config{}.New(dbs...) }

// New returns the strategy with these settings.
func (c Config) New(dbs ...*gorm.DB) *Strategy {
	return &Strategy{cmp.Or(c.Name, "gapless"), txcounter.Open(c.Table, dbs...)}
}

// Name implements strategies.Strategy.
func (s *Strategy) Name() string { return s.name }

// Validate says what is wrong with the settings. db.Use calls it.
func (s *Strategy) Validate() error { return s.counters.Err }

// Open implements strategies.Strategy.
func (s *Strategy) Open(strategies.Spec) (strategies.Source, error) { return s.counters.Source() }

// Close closes the strategy's own connections. The plugin's Close calls it.
func (s *Strategy) Close() error { return s.counters.Close() }
