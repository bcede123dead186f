// Package strategies is the contract between idgen and a store of keys.
//
// A store does one thing: it reserves a run of numbers that it never gives out again. Caching,
// sharing round trips, retries, deadlines and field types are idgen's job. The built-in
// strategies are in the subpackages; idgen's example OwnStrategy shows how to write another.
package strategies

import (
	"context"
	"database/sql"
)

// Strategy is a scheme that a tag can name. A value belongs to one plugin.
//
// If it has a method Validate() error, db.Use reports that error. If it is an io.Closer, the
// plugin closes it.
type Strategy interface {
	// Name is the first word of a tag. Case is ignored.
	Name() string
	// Open returns the sequence that spec names, or says what is wrong with spec. It does no I/O.
	Open(spec Spec) (Source, error)
}

// Spec is what a tag says about its sequence.
type Spec struct {
	Prefix string // "default" if the tag has none
	Mode   string // in lower case; empty if the tag has none
	// Options has every option of the tag, by its name in lower case. Tags that differ in an
	// option of the strategy's own are different sequences to idgen.
	Options map[string]string
}

// Source is one sequence in a store. Only Reserve is required. Its functions are called
// concurrently.
type Source struct {
	// Reserve returns at least one key above Request.Floor, safe from any rollback. It must
	// return by the deadline of ctx.
	Reserve func(ctx context.Context, req Request) (Block, error)
	// Check fails wherever Reserve would, without using up keys. Without it, Ready takes a key.
	Check func(ctx context.Context, req Request) error
	// Release is offered the keys that are still cached when the plugin closes. It may take them
	// back if nobody has reserved since.
	Release func(ctx context.Context, unused Block) error
	// Local makes up to n keys without I/O, or none, and then Reserve is called. By returning
	// renew it asks for a call of Reserve in the background.
	Local func(n int64) (keys Block, renew bool)

	// Options lists what a tag may have: "prefix", "step", "mode", and any of the strategy's own.
	// With "scope" it may also have scopes and dates: Open then gets a Prefix for each counter.
	Options []string
	// Step is the default of the option step. Zero means 1.
	Step int64
	// Dense says that keys count up from small numbers. A tag may then have start and end, and
	// the sequence continues above the keys in the tables.
	Dense bool
	// Max is the last key there is, and an integer field must be able to hold it. Zero means that
	// the field sets the limit.
	Max int64
	// Access says when Reserve may run.
	Access Access
	// Backend is set by the built-in strategies. A strategy that wraps one passes it on unchanged.
	// Gapless numbers and batched requests of scopes go through it, and not through Reserve. So does
	// the validation of cached keys.
	Backend Backend
}

// Backend is opaque to programs.
type Backend interface{ IsBackend() }

// Access says how a store's connections relate to the application's.
type Access int

const (
	// Shared may use the application's pool, so a create reserves before it takes a connection.
	Shared Access = iota
	// Independent needs nothing that a transaction can hold, so a reservation overlaps with BEGIN.
	Independent
	// Embedded may be the very file being written. Nothing is cached until a caller needs keys.
	Embedded
	// InMemory exists on one connection only. Nothing is cached or done in the background.
	InMemory
)

// Request asks a store for keys.
type Request struct {
	// Count is the requested number of keys. A store may return fewer or more.
	Count int64
	// Needed is the part of Count that callers are waiting for. The rest goes into a cache. If
	// fewer keys remain up to Max, a store should reserve none and fail with ErrExhausted.
	Needed int64
	// Floor is a number that every key must exceed. It covers all blocks of stride 1 that this
	// process has reserved since the counter was last loaded into its memory.
	Floor int64
	// Max is the largest key that the field can hold. Keys above it are discarded.
	Max int64
	// Step is the step of the tag, or zero if it has none.
	Step int64
	// Capacity is the last number of the smallest field on the sequence, or zero if only int64
	// limits it. A store should then waste few numbers.
	Capacity int64
	// Shards is a multiple of every shards option on the sequence. A stride must share no factor
	// with it.
	Shards int64
	// Scan is the result of a scan of the sequence's tables, or nil. See ScanRequiredError.
	Scan *Scan
	// Tx is nil unless a built-in SQLite store must count on the connection of the caller's statement.
	Tx Executor
}

// Executor runs SQL. *sql.DB, *sql.Conn and *sql.Tx implement it.
type Executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Scan is what a complete read of the tables of a sequence has found.
type Scan struct {
	// MaxKey is the largest key in the tables that could be read.
	MaxKey int64
	// Err says that some table could not be read in time.
	Err error
	// AfterLoss says that the scan answers a ScanRequiredError with AfterLoss.
	AfterLoss bool
	// IsCurrentPeriod says that the counter is that of today's year, month or day.
	IsCurrentPeriod bool
}

// ScanRequiredError is how a store asks for the largest key in the tables. idgen then scans them,
// and repeats the request with Request.Scan set.
type ScanRequiredError struct {
	// AfterLoss asks for a new scan, because the store may have lost keys that are in the tables by now.
	AfterLoss bool
}

func (ScanRequiredError) Error() string { return "the store needs a scan of the tables" }

// RequireScan returns r.Scan, or a ScanRequiredError if that is missing or too old.
func (r Request) RequireScan(afterLoss bool) (Scan, error) {
	if r.Scan == nil || afterLoss && !r.Scan.AfterLoss {
		return Scan{}, ScanRequiredError{AfterLoss: afterLoss}
	}
	return *r.Scan, nil
}

// Block is the keys First, First+Stride, and so on, Count in all.
type Block struct {
	First, Count int64
	Stride       int64 // zero means 1
	// Jumped says that the store skipped ahead because it may have lost state. It and Warning are
	// also reported if the request fails.
	Jumped bool
	// CacheLimit is the largest block that a cache should ask for from now on. Zero lifts the limit.
	CacheLimit int64
	// Warning is a failure that did not prevent the reservation.
	Warning error
}

// Last returns the largest key of the block.
func (b Block) Last() int64 { return b.First + (b.Count-1)*max(b.Stride, 1) }
