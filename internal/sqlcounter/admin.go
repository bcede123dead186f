package sqlcounter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// TicketRows starts the names of the rows that belong to the strategy ticket.
const TicketRows = "ticket:"

// Describer returns what Status calls a row, and its table of tickets if it has one. A row that it
// gives no name is left out.
type Describer func(row string) (sequence string, tickets *sqlstore.Table)

// Status lists the counters of each server that answers, by sequence and then by server. It only reads.
func (s *Store) Status(ctx context.Context, describe Describer) (all []strategies.Status, _ error) {
	err := s.onEachServer(func(i int) error {
		counters, err := s.ListCounters(ctx, i, sqlstore.Page{}, describe)
		for _, listed := range counters {
			all = append(all, listed.Status)
		}
		return err
	})
	slices.SortStableFunc(all, func(a, b strategies.Status) int { return strings.Compare(a.Sequence, b.Sequence) })
	return all, addErrorPrefix(err)
}

// ListCounters returns a page of the counters on one server. It only reads.
func (s *Store) ListCounters(ctx context.Context, serverIndex int, page sqlstore.Page, describe Describer) (counters []sqlstore.ListedCounter, err error) {
	server := s.servers[serverIndex]
	err = server.db.Run(ctx, nil, func(c sqlstore.Conn) error {
		if counters, err = listRows(c, server.table, page); err != nil {
			return err
		}
		for i := range counters {
			sequence, tickets := describe(counters[i].Name)
			var lastTicket int64
			if tickets != nil && c.InsertID {
				err := c.Query("SELECT COALESCE(MAX(id), 0) FROM {table}", tickets.Args(c.Dialect), sqlstore.Into(&lastTicket))
				if err != nil && !c.MissingTable(err) {
					return err
				}
			}
			counters[i].Sequence, counters[i].Primary = sequence, serverIndex+1
			counters[i].Position = max(counters[i].Position, lastTicket)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(counters, func(listed sqlstore.ListedCounter) bool { return listed.Sequence == "" }), nil
}

// listRows reads a counter table, which may be missing, or be the user's own and not yet completed.
func listRows(c sqlstore.Conn, table sqlstore.Table, page sqlstore.Page) ([]sqlstore.ListedCounter, error) {
	types, err := c.ColumnTypes(table)
	if c.MissingTable(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	columns := sqlstore.CounterColumns{Name: "biz_type", Class: "place", Position: "COALESCE(max_id, 0)"}
	if types["place"] == "" {
		columns.Class = "''"
	}
	switch {
	case isTextType(types["biz_type"]):
	case c.Embedded:
		columns.Name = "CAST(biz_type AS TEXT)"
	default:
		columns.Name = "CONCAT(biz_type, '')"
	}
	return c.ReadPage(table, columns, page)
}

// CheckRaise refuses what a tag could not have as its prefix and start.
func CheckRaise(prefix string, floor int64) error {
	switch {
	case prefix == "" || len(prefix) > 64 || strings.ContainsAny(prefix, "=,;"):
		return fmt.Errorf("idgen: %q is not a prefix (give only what follows prefix= in the tag)", prefix)
	case floor < 0 || floor > 1<<62:
		return fmt.Errorf("idgen: the floor %d is not between 0 and 2^62", floor)
	}
	return nil
}

// Raise makes all later reservations from the row rowPrefix+prefix exceed floor, on each server.
// tickets is as for Source.
func (s *Store) Raise(ctx context.Context, rowPrefix, prefix string, tickets *sqlstore.Table, floor int64) error {
	if err := CheckRaise(prefix, floor); err != nil {
		return err
	}
	return addErrorPrefix(s.RaiseRow(ctx, rowPrefix+prefix, tickets, floor, true))
}

// RaiseRow is Raise for any stored name. It creates a missing row without a scan of the tables.
// With mayBeCached, a table without metadata rows skips one number instead of invalidating caches.
func (s *Store) RaiseRow(ctx context.Context, name string, tickets *sqlstore.Table, floor int64, mayBeCached bool) error {
	// The row's step is the minimum block of any client, and their tags are unknown.
	req := strategies.Request{Step: 1, Scan: &strategies.Scan{MaxKey: floor, AfterLoss: true}}
	return s.raiseOnEachServer(ctx, name, tickets, req, floor, mayBeCached)
}

func (s *Store) raiseOnEachServer(ctx context.Context, name string, tickets *sqlstore.Table, req strategies.Request, floor int64, mayBeCached bool) error {
	return s.onEachServer(func(i int) error {
		k := s.newCounter(i, name, tickets)
		return k.db.Run(ctx, req.Tx, func(c sqlstore.Conn) error { return k.raise(c, req, floor, mayBeCached) })
	})
}

// The first {version_count} makes the sum a BIGINT, since a user's version column may have 32 bits.
const raiseRow = `UPDATE {table} SET max_id = {greatest}(max_id + {skip}, {floor}),
version = ({version_count} + version + {version_step}) % {version_count} WHERE biz_type = {names} AND `

// raise must also keep a closing process from releasing numbers below floor. That process reads the
// metadata row, and then writes if the counter's version is unchanged. So the metadata row goes first.
func (k *counter) raise(c sqlstore.Conn, req strategies.Request, floor int64, mayBeCached bool) error {
	r, err := k.readAlone(c, req)
	if err != nil {
		return err
	}
	if err := r.createIfMissing(c); err != nil {
		return err
	}
	if err := updateMetadata(c, []*reservation{r}, "max_id = {greatest}(max_id, {value})", func(*reservation) int64 { return floor }); err != nil {
		return err
	}
	stored, err := k.readCounters(c, r.snapshot.keyColumn, []string{k.name})
	if err != nil {
		return err
	}
	args := sqlstore.Args{
		"floor": floor, "skip": int64(0), "instance_id": r.snapshot.generation.Server.InstanceID,
		"version_step": dialect.Raw("1"), "version_count": dialect.Raw(strconv.FormatInt(versionCount, 10)),
	}
	switch {
	case stored[0].metadata.floor >= floor: // otherwise the table has no metadata row
	case mayBeCached || stored[0].step > 1:
		args["skip"] = int64(1) // then the counter stands at the end of nobody's block
	default:
		// No number is skipped. A process with another tag takes the row for a new one, and discards its cache.
		args["version_step"] = dialect.Raw(strconv.Itoa(2 * maxVersionDistance))
	}
	rowCount, _, err := c.Exec(raiseRow+c.Store.SameServer, k.addRowArgs(args))
	if err == nil && rowCount == 0 {
		return errors.New("the counter or its server changed meanwhile (try again)")
	}
	return err
}

func (s *Store) onEachServer(work func(serverIndex int) error) (errs error) {
	if s.Err != nil {
		return s.Err
	}
	for i := range s.servers {
		if err := work(i); err != nil {
			errs = errors.Join(errs, fmt.Errorf("primary %d: %w", i+1, err))
		}
	}
	return errs
}

func addErrorPrefix(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("idgen: %w", err)
}
