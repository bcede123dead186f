package snowflake

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// Rows with negative numbers describe the table. Each has its text in the column incarnation.
const (
	instanceRow = -1 // the server's instance id; its aside_until holds for all workers
	identityRow = -2 // the identity of the physical table
	layoutRow   = -3 // the layout of the keys; its epoch is theirs
)

const (
	// format1Layout is that of a table that has workers and no negative rows.
	format1Layout = "time:41x1ms worker:10 sequence:12"
	// placeholderEpoch, the year 9999, is in the worker rows that format 2 wrote under any other layout.
	placeholderEpoch = 253370764800_000

	initialWorkerCount = 1024
	rowsPerStatement   = 256 // that are read as candidates, or added for a wider range
)

// A leaseTable is one client's settings for the table of workers. Times are milliseconds since the epoch.
type leaseTable struct {
	db                      *sqlstore.DB
	table                   sqlstore.Table
	firstWorker, lastWorker int64 // to lease from

	layout     string
	epoch      int64 // Unix milliseconds
	tickMillis int64 // the unit of a key's time
	endTime    int64 // the first time that a key cannot hold
}

type workerRow struct {
	worker, leasedUntil, epoch int64
	invalidUntil               int64  // the column aside_until
	text                       string // the column incarnation
}

// A tableSnapshot is the generation and some of the table's rows at one moment.
type tableSnapshot struct {
	generation sqlstore.Generation
	clock      serverClock
	rows       map[int64]workerRow // the negative ones, worker 0, and the worker that the client holds
}

// invalidUntil returns the time before which nothing may be leased.
func (s *tableSnapshot) invalidUntil() int64 { return s.rows[instanceRow].invalidUntil }

func (s *tableSnapshot) hasRow(worker int64) bool {
	_, exists := s.rows[worker]
	return exists
}

// readSnapshot returns nil if it had to add rows first.
func (t *leaseTable) readSnapshot(c sqlstore.Conn, heldWorker int64) (*tableSnapshot, error) {
	server, err := c.Describe()
	if err != nil {
		return nil, err
	}
	s := &tableSnapshot{clock: serverClock{server.NowMillis - t.epoch, time.Now()}, rows: map[int64]workerRow{}}
	if s.clock.reading <= 0 {
		return nil, fmt.Errorf("%w: the Epoch %v is not in the past", strategies.ErrMisconfigured, toTime(t.epoch))
	}
	if err := c.Ensure(t.table); err != nil {
		return nil, err
	}
	rows, err := t.queryRows(c, "worker <= 0 OR worker = {held}", sqlstore.Args{"held": heldWorker})
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		s.rows[row.worker] = row
	}
	identity, err := c.ReadTableIdentity(server, t.table)
	if err != nil {
		return nil, err
	}
	s.generation = sqlstore.Generation{Server: server, Table: identity}
	if err := t.checkSettings(s); err != nil {
		return nil, err
	}
	if !s.hasRow(instanceRow) || !s.hasRow(identityRow) || !s.hasRow(layoutRow) {
		return nil, t.insertMetadata(c, s)
	}
	if !s.hasRow(0) {
		return nil, t.insertWorkers(c, s, 0, initialWorkerCount-1)
	}
	return s, nil
}

// checkSettings refuses a table whose keys have another layout or epoch.
func (t *leaseTable) checkSettings(s *tableSnapshot) error {
	layout, epoch := format1Layout, s.rows[0].epoch
	switch {
	case s.hasRow(layoutRow):
		layout, epoch = s.rows[layoutRow].text, s.rows[layoutRow].epoch
	case !s.hasRow(0) || epoch == placeholderEpoch:
		return nil // the first client to insert the layout decides
	}
	const remedy = "(use the stored one, or another Table for keys that never meet these)"
	switch {
	case layout != t.layout:
		return fmt.Errorf("%w: the stored layout is %q, but this client's Layout is %q %s", strategies.ErrMisconfigured, layout, t.layout, remedy)
	case epoch != t.epoch:
		return fmt.Errorf("%w: the stored epoch is %v, but this client's Epoch is %v %s", strategies.ErrMisconfigured, toTime(epoch), toTime(t.epoch), remedy)
	}
	return nil
}

// insertMetadata adds the negative rows, to a new table or to one of format 1. That format records the
// instance id in each worker's row, and may have recovered only some of the workers.
func (t *leaseTable) insertMetadata(c sqlstore.Conn, s *tableSnapshot) error {
	workers, err := t.queryRows(c, "worker >= 0", sqlstore.Args{})
	if err != nil {
		return err
	}
	instanceID := s.generation.Server.InstanceID
	for _, row := range workers {
		if !s.generation.Server.Continues(row.text) || row.invalidUntil > s.clock.reading {
			instanceID = sqlstore.LostInstanceID
		}
	}
	return t.insertRows(c, []workerRow{
		{worker: layoutRow, text: t.layout},
		{worker: identityRow, text: s.generation.Table.String()},
		{worker: instanceRow, text: instanceID},
	})
}

// insertMissingWorkers adds some rows to a range that is wider than the table. It reports false if the
// range has all of its rows.
func (t *leaseTable) insertMissingWorkers(c sqlstore.Conn, s *tableSnapshot) (bool, error) {
	existing, err := t.queryRows(c, "worker BETWEEN {first} AND {last} ORDER BY worker", sqlstore.Args{})
	if err != nil {
		return false, err
	}
	firstMissing := t.firstWorker
	for _, row := range existing {
		if row.worker == firstMissing {
			firstMissing++
		}
	}
	if firstMissing > t.lastWorker {
		return false, nil
	}
	return true, t.insertWorkers(c, s, firstMissing, min(firstMissing+rowsPerStatement-1, t.lastWorker))
}

func (t *leaseTable) insertWorkers(c sqlstore.Conn, s *tableSnapshot, first, last int64) error {
	var rows []workerRow
	for worker := first; worker <= last; worker++ {
		rows = append(rows, workerRow{worker: worker, text: s.generation.Server.InstanceID})
	}
	return t.insertRows(c, rows)
}

// insertRows adds the rows that do not exist. It is one statement, so one client's settings are in all.
func (t *leaseTable) insertRows(c sqlstore.Conn, rows []workerRow) error {
	var values dialect.List
	for _, row := range rows {
		values = append(values, dialect.List{dialect.Raw(fmt.Sprintf("%d, 0, %d", row.worker, t.epoch)), row.text})
	}
	statement, _ := c.Bind(c.Store.InsertNew, t.addTableArgs(sqlstore.Args{"rows": dialect.Raw("(worker, leased_until, epoch, incarnation) VALUES {values}")}))
	_, _, err := c.Exec(statement, sqlstore.Args{"values": values})
	return err
}

func (t *leaseTable) queryRows(c sqlstore.Conn, condition string, args sqlstore.Args) (rows []workerRow, err error) {
	const selectRows = "SELECT worker, leased_until, aside_until, epoch, incarnation FROM {table} WHERE "
	err = c.Query(selectRows+condition, t.addTableArgs(args), func(result *sql.Rows) error {
		var row workerRow
		err := result.Scan(&row.worker, &row.leasedUntil, &row.invalidUntil, &row.epoch, &row.text)
		rows = append(rows, row)
		return err
	})
	return rows, err
}

// addTableArgs adds the table and the range of workers to the parameters of a statement.
func (t *leaseTable) addTableArgs(args sqlstore.Args) sqlstore.Args {
	args["table"] = t.db.QuoteTable(t.table.Name)
	args["first"], args["last"] = t.firstWorker, t.lastWorker
	return args
}

const selectLeases = `SELECT worker, ends FROM (
SELECT worker, leased_until + COALESCE((SELECT epoch FROM {table} WHERE worker = {layout_row}), epoch) AS ends FROM {table} WHERE worker >= 0
) leases WHERE ends > {now} ORDER BY worker`

// listLeases returns the leases that have not ended, by the epoch that the table records.
func (t *leaseTable) listLeases(ctx context.Context) (leases []Lease, err error) {
	err = t.db.Run(ctx, nil, func(c sqlstore.Conn) error {
		server, err := c.Describe()
		if err != nil {
			return err
		}
		err = c.Query(selectLeases, t.addTableArgs(sqlstore.Args{"layout_row": int64(layoutRow), "now": server.NowMillis}), func(rows *sql.Rows) error {
			var worker, until int64
			err := rows.Scan(&worker, &until)
			leases = append(leases, Lease{Worker: int(worker), Until: toTime(until)})
			return err
		})
		if c.MissingTable(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return leases, nil
}

func toTime(unixMillis int64) time.Time { return time.UnixMilli(unixMillis).UTC() }
