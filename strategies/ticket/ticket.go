// Package ticket takes dense keys with REPLACE INTO on a one-row AUTO_INCREMENT table.
//
//	ID int64 `idgen:"ticket,prefix=order"`
//
// It honours each server's auto_increment_increment and auto_increment_offset, and refuses servers
// whose settings overlap. It is for MySQL 8+ and MariaDB; on PostgreSQL and SQLite the same tag
// counts in the segment table. After a restart, a failover or a restore, a sequence skips past the
// tickets that the server may have lost.
package ticket

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/sqlcounter"
	"github.com/gorm-idgen/idgen/strategies"
)

// Config holds the settings. A zero field means the default.
type Config struct {
	// Name is the strategy's name in tags. Default: "ticket".
	Name string
	// Table has the guard row of each sequence. Default: "idgen_segments".
	Table string
	// TablePrefix starts the name of each ticket table, at most 30 characters.
	// Default: "idgen_ticket_".
	TablePrefix string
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
	name, tablePrefix string
	counters          *sqlcounter.Store
}

// New returns the strategy with default settings. Several databases are independent primaries.
func New(dbs ...*gorm.DB) *Strategy { return Config{}.New(dbs...) }

// New returns the strategy with these settings.
func (c Config) New(dbs ...*gorm.DB) *Strategy {
	settings := sqlcounter.Settings{Table: c.Table, Margin: c.Margin, AssumeDurable: c.AssumeDurable}
	s := &Strategy{cmp.Or(c.Name, "ticket"), cmp.Or(c.TablePrefix, "idgen_ticket_"), sqlcounter.Open(dbs, settings)}
	if sqlcounter.TicketTable(s.table("-")).Check() != nil {
		s.counters.Err = errors.Join(s.counters.Err, fmt.Errorf("the TablePrefix %q is not up to 30 letters, digits and underscores", s.tablePrefix))
	}
	return s
}

// Name implements strategies.Strategy.
func (s *Strategy) Name() string { return s.name }

// Validate says what is wrong with the settings. db.Use calls it.
func (s *Strategy) Validate() error { return s.counters.Err }

// Open implements strategies.Strategy.
func (s *Strategy) Open(spec strategies.Spec) (strategies.Source, error) {
	return s.counters.Source(spec, sqlcounter.TicketRows+spec.Prefix, new(sqlcounter.TicketTable(s.table(spec.Prefix))))
}

// Close closes the strategy's own connections. The plugin's Close calls it.
func (s *Strategy) Close() error { return s.counters.Close() }

var plainPrefix = regexp.MustCompile(`^[a-z0-9_]{1,32}$`)

// table names the ticket table. A prefix that cannot be part of a name on every system is hashed,
// to one character more than a plain one can have.
func (s *Strategy) table(prefix string) string {
	if !plainPrefix.MatchString(prefix) {
		prefix = fmt.Sprintf("%x", sha256.Sum256([]byte(prefix)))[:33]
	}
	return s.tablePrefix + prefix
}
