package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorm-idgen/idgen/internal/sqlcounter"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/internal/txcounter"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

// A counterTable is the counters that share a namespace: those of segment and ticket, of gapless, or of Redis.
type counterTable struct {
	id         string // in a cursor
	strategies []string
	// Servers are listed one after the other, since their collations may order names differently.
	serverCount int
	list        func(ctx context.Context, serverIndex int, page sqlstore.Page) ([]sqlstore.ListedCounter, error)
	raise       func(ctx context.Context, target raiseTarget, floor int64) error
}

func (s *store) openTables() ([]counterTable, error) {
	if len(s.clients) > 0 {
		table, err := s.openRedis()
		return []counterTable{table}, err
	}
	segments, err := s.openSegments()
	if err != nil {
		return nil, err
	}
	gapless, err := s.openGapless()
	return []counterTable{segments, gapless}, err
}

func (s *store) openSegments() (counterTable, error) {
	counters := sqlcounter.Open(s.dbs, sqlcounter.Settings{Table: s.table})
	tickets := ticket.Config{Table: s.table, TablePrefix: s.ticketPrefix}.New(s.dbs...)
	s.closers = append(s.closers, counters, tickets)
	if err := tickets.Validate(); err != nil { // which includes the settings of counters
		return counterTable{}, usageError{err}
	}
	describe := func(name string) (string, *sqlstore.Table) {
		if prefix, isTicket := strings.CutPrefix(name, sqlcounter.TicketRows); isTicket {
			return formatSequence("ticket", prefix), new(sqlcounter.TicketTable(tickets.TableName(prefix)))
		}
		return formatSequence("segment", name), nil
	}
	return counterTable{
		id: "segment", strategies: []string{"segment", "ticket"}, serverCount: len(s.dbs),
		list: func(ctx context.Context, serverIndex int, page sqlstore.Page) ([]sqlstore.ListedCounter, error) {
			if len(page.Prefixes) > 0 {
				page.Prefixes = []string{page.Prefixes[0], sqlcounter.TicketRows + page.Prefixes[0]}
			}
			listed, err := counters.ListCounters(ctx, serverIndex, page, describe)
			return listed, wrapPrimaryError(serverIndex, err)
		},
		raise: func(ctx context.Context, target raiseTarget, floor int64) error {
			_, ticketTable := describe(target.name)
			return counters.RaiseRow(ctx, target.name, ticketTable, floor, !target.isSeries())
		},
	}, nil
}

func (s *store) openGapless() (counterTable, error) {
	table := txcounter.Table(s.gaplessTable)
	if err := table.Check(); err != nil {
		return counterTable{}, usageError{err}
	}
	run := func(serverIndex int, work func(*sqlstore.DB) error) error {
		db, err := sqlstore.Open(s.dbs[serverIndex])
		if err != nil {
			return err
		}
		defer db.Close()
		return wrapPrimaryError(serverIndex, work(db))
	}
	return counterTable{
		id: "gapless", strategies: []string{"gapless"}, serverCount: len(s.dbs),
		list: func(ctx context.Context, serverIndex int, page sqlstore.Page) (counters []sqlstore.ListedCounter, err error) {
			err = run(serverIndex, func(db *sqlstore.DB) error {
				counters, err = txcounter.ListCounters(ctx, db, table, page)
				return err
			})
			for i := range counters {
				counters[i].Sequence, counters[i].Primary = formatSequence("gapless", counters[i].Name), serverIndex+1
			}
			return counters, err
		},
		raise: func(ctx context.Context, target raiseTarget, floor int64) (errs error) {
			for i := range s.dbs {
				errs = errors.Join(errs, run(i, func(db *sqlstore.DB) error { return txcounter.RaiseCounter(ctx, db, table, target.name, floor) }))
			}
			return errs
		},
	}, nil
}

// openRedis pages in memory. Redis has no scopes or periods, so it has few counters.
func (s *store) openRedis() (counterTable, error) {
	strategy := redisid.Config{HashTags: commaList(s.hashTags)}.New(s.clients...)
	s.closers = append(s.closers, strategy)
	if err := strategy.Validate(); err != nil {
		return counterTable{}, usageError{err}
	}
	return counterTable{
		id: "redis", strategies: []string{"redis"}, serverCount: 1,
		list: func(ctx context.Context, _ int, page sqlstore.Page) (counters []sqlstore.ListedCounter, _ error) {
			all, err := strategy.Status(ctx)
			for _, status := range all {
				name := fmt.Sprintf("%s,%04d", status.Sequence, status.Primary)
				hasPrefix := len(page.Prefixes) == 0 || strings.HasPrefix(name, formatSequence("redis", page.Prefixes[0])+",")
				hasName := page.Name == "" || status.Sequence == formatSequence("redis", page.Name)+counterMode
				if hasPrefix && hasName && name > page.After {
					counters = append(counters, sqlstore.ListedCounter{Name: name, Status: status})
				}
			}
			slices.SortFunc(counters, func(a, b sqlstore.ListedCounter) int { return strings.Compare(a.Name, b.Name) })
			return counters, err
		},
		raise: func(ctx context.Context, target raiseTarget, floor int64) error {
			return strategy.Raise(ctx, target.name, floor)
		},
	}, nil
}

// listOnEachServer returns the counters of the servers that answer, and the errors of the others.
func (t counterTable) listOnEachServer(ctx context.Context, page sqlstore.Page) (all []sqlstore.ListedCounter, errs error) {
	for i := range t.serverCount {
		counters, err := t.list(ctx, i, page)
		all, errs = append(all, counters...), errors.Join(errs, err)
	}
	return all, errs
}

const counterMode = ",mode=counter"

func formatSequence(strategy, name string) string { return strategy + ",prefix=" + name }

func wrapPrimaryError(serverIndex int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("primary %d: %w", serverIndex+1, err)
}

func commaList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}
