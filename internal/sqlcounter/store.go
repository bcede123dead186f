// Package sqlcounter keeps a sequence in a row of an SQL table, for segment and ticket.
//
// A reservation is one conditional write, which does nothing unless the row and the server are as the
// client last read them. No lock is held across a round trip. plan.go decides what to write, reserve.go
// is the loop that reads, plans and writes for any number of counters, and rows.go has its SQL.
package sqlcounter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// Settings are the parts of a strategy's Config that concern its rows. Zero values mean the defaults.
type Settings struct {
	Table         string
	Stride        int
	Margin, Step  int64
	AssumeDurable bool
}

// Store is the servers of a strategy whose sequences are rows of the counter table.
type Store struct {
	// Err says what is wrong with the settings.
	Err error

	servers []*server
	stride  int64
}

// A server is one primary and its counter table.
type server struct {
	db                   *sqlstore.DB
	table                sqlstore.Table
	defaultStep, minSkip int64 // Settings.Step and Settings.Margin
	isDurable            bool  // Settings.AssumeDurable
	health               partition.Health
	cachedKeyColumn      atomic.Pointer[keyColumnInfo] // nil until it is read
}

// A counter is one sequence on one server. It implements partition.Store.
type counter struct {
	*server
	name string // the row's biz_type
	// tickets, if not nil, is the table that issues the numbers. The row's max_id is then only a floor.
	tickets *sqlstore.Table

	lastSnapshot atomic.Pointer[counterSnapshot] // the last one that needed no recovery
	lastUse      atomic.Pointer[time.Time]
	gracePeriod  sqlstore.MissingRowGracePeriod
	// lastCommitted is the highest number that this process has reserved outside a caller's transaction.
	lastCommitted atomic.Int64
	lossCount     atomic.Int64
}

// Open prepares the servers.
func Open(dbs []*gorm.DB, settings Settings) *Store {
	table := Table(settings.Table)
	stride, err := partition.ChooseStride(len(dbs), settings.Stride)
	s := &Store{stride: stride, Err: errors.Join(err, table.Check())}
	if settings.Margin < 0 {
		s.Err = errors.Join(s.Err, fmt.Errorf("the Margin %d is negative", settings.Margin))
	}
	for _, db := range dbs {
		opened, err := sqlstore.Open(db)
		s.Err = errors.Join(s.Err, err)
		s.servers = append(s.servers, &server{db: opened, table: table, defaultStep: max(settings.Step, 1), minSkip: settings.Margin, isDurable: settings.AssumeDurable})
	}
	return s
}

func (s *Store) newCounter(serverIndex int, name string, tickets *sqlstore.Table) *counter {
	k := &counter{server: s.servers[serverIndex], name: name}
	if k.db.InsertID {
		k.tickets = tickets
	}
	return k
}

func (k *counter) listTables() []sqlstore.Table {
	if k.tickets != nil {
		return []sqlstore.Table{k.table, *k.tickets}
	}
	return []sqlstore.Table{k.table}
}

// Source returns the sequence in the rows with the given name. tickets, if not nil, issues the
// numbers on MySQL servers.
func (s *Store) Source(spec strategies.Spec, name string, tickets *sqlstore.Table) (strategies.Source, error) {
	if s.Err != nil {
		return strategies.Source{}, s.Err
	}
	set := &partition.Set{Stride: s.stride}
	source := set.Source()
	source.Options = []string{"prefix", "step"}
	source.Dense = true
	source.Step = s.servers[0].defaultStep
	source.Access = strategies.Independent
	abilities := backend.Get(source)
	abilities.Close = s.Close
	abilities.Validator = set
	abilities.Raise = func(ctx context.Context, req strategies.Request, floor int64) error {
		return s.raiseOnEachServer(ctx, name, tickets, req, floor, cmp.Or(req.Step, source.Step) > 1)
	}
	for i, server := range s.servers {
		k := s.newCounter(i, name, tickets)
		set.Add(k, &server.health)
		abilities.TimeoutHint = server.db.Store.TimeoutHint
		if server.db.Access != strategies.Independent {
			source.Access = server.db.Access
		}
		if server.db.Embedded {
			gormbackend.Attach(source).JoinTransaction = s.joinTransaction
		}
		if k.tickets != nil {
			continue // the server's settings choose its partition
		}
		if err := partition.CheckShardsOption(s.stride, spec.Options["shards"]); err != nil {
			return strategies.Source{}, err
		}
		if s.stride == 1 {
			set.AssumeWhole()
		}
		if s.stride == 1 && !server.db.Embedded {
			abilities.Batch = &sequence{counter: k, set: set}
		}
	}
	return source, nil
}

// A sequence is a counter on the only primary of its store.
type sequence struct {
	counter *counter
	set     *partition.Set
}

// ReserveBatch implements backend.BatchReserver.
func (q *sequence) ReserveBatch(ctx context.Context, requests []backend.CounterRequest) []backend.Result {
	reservations := make([]*reservation, len(requests))
	primaries := make([]*partition.Primary, len(requests))
	var batch []*reservation
	isInBatch := map[string]bool{}
	for i, request := range requests {
		member := request.Counter.(*sequence)
		primaries[i] = member.set.FindWholePrimary(request.Request)
		if primaries[i] != nil && member.counter.server == q.counter.server && !isInBatch[member.counter.name] {
			isInBatch[member.counter.name] = true
			reservations[i] = member.counter.newReservation(request.Request, partition.Whole, primaries[i].HighWaterMark())
			batch = append(batch, reservations[i])
		}
	}
	if len(batch) > 0 {
		q.counter.reserve(ctx, batch)
	}
	results := make([]backend.Result, len(requests))
	for i, r := range reservations {
		if r != nil {
			results[i] = r.result
		}
		if results[i].Block.Count > 0 {
			primaries[i].RaiseHighWaterMark(results[i].Block.Last())
		}
	}
	// A counter's second request, and one whose row records another partition, are reserved singly.
	for i, request := range requests {
		if reservations[i] == nil || errors.Is(results[i].Err, partition.ErrPartitionChanged) {
			block, err := request.Counter.(*sequence).set.Reserve(ctx, request.Request)
			results[i] = backend.Result{Block: backend.AddReport(block, results[i].Block), Err: err}
		}
	}
	return results
}

func (s *Store) joinTransaction(stmt *gorm.DB) strategies.Executor {
	for _, server := range s.servers {
		if tx := sqlstore.JoinTransaction(stmt, server.db); tx != nil {
			return tx
		}
	}
	return nil
}

// Close closes the connections that Open prepared.
func (s *Store) Close() error {
	for _, server := range s.servers {
		server.db.Close()
	}
	return nil
}
