// Package gormbackend is the part of a backend that works on the application's statement.
package gormbackend

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/strategies"
)

// Backend is the optional abilities of one source. Each field may be nil.
type Backend struct {
	// JoinTransaction returns the value of Request.Tx for a statement, which is nil unless the store
	// is the SQLite database that the statement writes to.
	JoinTransaction func(stmt *gorm.DB) strategies.Executor
	// Transactional is set, instead of Source.Reserve, for gapless numbers.
	Transactional TransactionalCounter
	// Aliases elects one counter for equal spellings of a scope.
	Aliases AliasStore
}

// IsBackend implements strategies.Backend.
func (*Backend) IsBackend() {}

// Get returns the backend of a source, or an empty one.
func Get(source strategies.Source) *Backend {
	if found, isSet := backend.Get(source).GORM.(*Backend); isSet {
		return found
	}
	return &Backend{}
}

// Attach is Get for the strategy that opens source: changes to the result stay with it.
func Attach(source strategies.Source) *Backend {
	found := Get(source)
	backend.Get(source).GORM = found
	return found
}

// ErrTableNotResolved is from IncrementCounters. After a rollback to a savepoint, the next call can succeed.
var ErrTableNotResolved = errors.New("the transaction did not find the table of counters (retry it)")

// TransactionalCounter is the store of gapless numbers: counters in the database being written.
type TransactionalCounter interface {
	// SetTimeout limits work on the store's own connections for callers without a deadline.
	SetTimeout(timeout time.Duration)
	// AddDatabase registers a database that has the plugin. isUsed says that a gapless field is known
	// to be written there, so that Ready must check it.
	AddDatabase(db *gorm.DB, isUsed bool)
	// Prepare creates the table of counters if it is missing. MySQL cannot use a table that is newer
	// than a transaction's first read, so this comes as early as it can.
	Prepare(stmt *gorm.DB) error
	// IncrementCounters adds to counters inside the transaction of stmt, and returns their new values. It
	// locks them in the order of their names, until that transaction ends.
	IncrementCounters(stmt *gorm.DB, amounts map[string]int64) (map[string]int64, error)
	// ReadCounter returns the value of a counter as stmt sees it, without a lock. A missing counter is zero.
	ReadCounter(stmt *gorm.DB, name string) (int64, error)
	// CheckSingleDatabase fails if another database than that of stmt has counted for a prefix.
	// newNames are the counters that stmt has incremented from zero.
	CheckSingleDatabase(stmt *gorm.DB, prefix string, newNames []string) error
}

// ScopeClass is the equal spellings of one scope, for one prefix and period. Spellings are encoded as in
// the name of a counter.
type ScopeClass struct {
	ID string
	// NamePrefix is the name of a counter of the class, without the spelling at its end.
	NamePrefix string
	// Candidates are the spellings that may have a counter. The first one is the caller's.
	Candidates []string
	// Owner is the elected spelling, if HasOwner is set.
	Owner    string
	HasOwner bool
	// IsProvisional says that a rollback may take the election back, so it must not be cached.
	IsProvisional bool
}

// AliasStore holds the elections for a strategy. stmt is the statement that needs the counters.
type AliasStore interface {
	// FindOwners sets the owner of each class that has one.
	FindOwners(ctx context.Context, stmt *gorm.DB, classes []*ScopeClass) error
	// ElectOwners sets the owner of each class, and elects one where there is none.
	ElectOwners(ctx context.Context, stmt *gorm.DB, classes []*ScopeClass) error
}
