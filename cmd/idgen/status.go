package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gorm-idgen/idgen/internal/sqlcounter"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
)

const maxPageSize = 1_000_000

// A report is what status and raise print.
type report struct {
	Sequences []strategies.Status `json:"sequences"`
	Leases    []snowflake.Lease   `json:"leases"`
	Next      string              `json:"next,omitempty"` // the value of -after for the next page
	Warning   string              `json:"warning,omitempty"`
}

func newReport() *report {
	return &report{Sequences: []strategies.Status{}, Leases: []snowflake.Lease{}}
}

func (r *report) lines() []string {
	lines := []string{"SEQUENCE\tPRIMARY\tOFFSET/STRIDE\tPOSITION"}
	for _, s := range r.Sequences {
		lines = append(lines, fmt.Sprintf("%s\t%d\t%s\t%d", printable(s.Sequence), s.Primary, printable(s.Class), s.Position))
	}
	if len(r.Leases) > 0 {
		lines = append(lines, "", "WORKER\tLEASED UNTIL")
	}
	for _, lease := range r.Leases {
		lines = append(lines, fmt.Sprintf("%d\t%s", lease.Worker, lease.Until.Format(timeFormat)))
	}
	if r.Next != "" {
		lines = append(lines, "", "For the next page, repeat the command with -after "+r.Next)
	}
	if r.Warning != "" {
		lines = append(lines, "", "Warning: "+r.Warning)
	}
	return lines
}

// printable escapes stored text, since the name of a scope may come from an application's users.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// status prints what it could read, also if a primary fails.
func status(in *invocation) error {
	var (
		s            = newStore(in)
		workersTable = in.flags.String("workers-table", "", "Config.Table of snowflake")
		prefix       = in.flags.String("prefix", "", "list only the counters of this prefix")
		limit        = in.flags.Int("limit", 1000, "the maximum number of counters on a page")
		cursor       = in.flags.String("after", "", "the cursor that the previous page printed")
	)
	if _, err := in.parse(); err != nil {
		return err
	}
	if *limit < 1 || *limit > maxPageSize {
		return usagef("-limit %d is not between 1 and %d", *limit, maxPageSize)
	}
	var prefixes []string
	if *prefix != "" {
		if err := sqlcounter.CheckRaise(*prefix, 0); err != nil {
			return usageError{err}
		}
		prefixes = []string{*prefix}
	}
	return s.use(in.store, func(ctx context.Context) error {
		tables, err := s.openTables()
		if err != nil {
			return err
		}
		sources, after, err := seekCursor(tables, *cursor)
		if err != nil {
			return err
		}
		r := newReport()
		failure := r.addPage(ctx, sources, sqlstore.Page{Prefixes: prefixes, After: after}, *limit)
		slices.SortStableFunc(r.Sequences, func(a, b strategies.Status) int { return strings.Compare(a.Sequence, b.Sequence) })
		for _, db := range s.dbs {
			workers := snowflake.Config{Table: *workersTable}.New(db)
			s.closers = append(s.closers, workers)
			if workers.Validate() != nil {
				return usageError{workers.Validate()}
			}
			if *cursor == "" && *prefix == "" {
				leases, err := workers.Leases(ctx)
				r.Leases, failure = append(r.Leases, leases...), cmp.Or(failure, err)
			}
		}
		return errors.Join(failure, in.print(r, r.lines()))
	})
}

// A pageSource is one table on one server. A cursor is its id, a colon, and an escaped stored name.
type pageSource struct {
	id          string
	table       counterTable
	serverIndex int
}

// seekCursor returns the sources that remain at cursor, and the last name that was read from the first.
func seekCursor(tables []counterTable, cursor string) (sources []pageSource, after string, _ error) {
	for _, table := range tables {
		for i := range table.serverCount {
			sources = append(sources, pageSource{table.id + strconv.Itoa(i+1), table, i})
		}
	}
	if cursor == "" {
		return sources, "", nil
	}
	id, escapedName, _ := strings.Cut(cursor, ":")
	first := slices.IndexFunc(sources, func(source pageSource) bool { return source.id == id })
	after, err := url.QueryUnescape(escapedName)
	if first < 0 || err != nil {
		return nil, "", usagef("-after %q is not a cursor that status has printed for this store", cursor)
	}
	return sources[first:], after, nil
}

// addPage adds up to limit counters, and sets r.Next if more follow. It returns the first error of a source.
func (r *report) addPage(ctx context.Context, sources []pageSource, page sqlstore.Page, limit int) (failure error) {
	var cursor string
	for _, source := range sources {
		page.Limit = limit - len(r.Sequences) + 1 // the extra row shows that there is a next page
		counters, err := source.table.list(ctx, source.serverIndex, page)
		failure = cmp.Or(failure, err)
		for _, counter := range counters {
			if len(r.Sequences) == limit {
				r.Next = cursor
				return failure
			}
			r.Sequences = append(r.Sequences, counter.Status)
			cursor = source.id + ":" + url.QueryEscape(counter.Name)
		}
		page.After = ""
	}
	return failure
}
