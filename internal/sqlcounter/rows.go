package sqlcounter

import (
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// A counterRow is a row of the counter table.
type counterRow struct {
	exists                bool
	partition, instanceID string          // the columns place and incarnation
	value                 int64           // the column max_id
	capacity              encodedCapacity // the column narrow
	step, margin, version int64
}

// A metadataRow is a second row, named metadataPrefix and the counter's name. It outlasts a deleted
// counter, and has what the counter's own row has no column for.
type metadataRow struct {
	exists bool
	table  sqlstore.TableIdentity // in which the counter was last valid; the column incarnation
	shards int64                  // of the sequence; the column margin
	floor  int64                  // of the last Raise; the column max_id
}

// A prefix cannot contain "=", so no sequence has such a name.
const metadataPrefix = "table="

func (r counterRow) asMetadata() metadataRow {
	return metadataRow{exists: r.exists, table: sqlstore.ParseTableIdentity(r.instanceID), shards: r.margin, floor: r.value}
}

// readSnapshots sets the snapshot of each reservation. It creates missing tables, and gives a dump
// time to restore a row that has vanished.
func (s *server) readSnapshots(c sqlstore.Conn, batch []*reservation) error {
	for {
		if err := s.readSnapshotsOnce(c, batch); err != nil {
			return err
		}
		mustWait := false
		for _, r := range batch {
			mustWait = r.gracePeriod.Observe(c, r.snapshot.isPresent()) || mustWait
		}
		if !mustWait {
			return nil
		}
		if err := backend.Sleep(c.Context, sqlstore.GracePollInterval); err != nil {
			return err
		}
	}
}

func (s *server) readSnapshotsOnce(c sqlstore.Conn, batch []*reservation) error {
	instance, err := c.Describe()
	if err != nil {
		return err
	}
	keyColumn, err := s.prepareTable(c)
	if err != nil {
		return err
	}
	if tickets := batch[0].tickets; tickets != nil {
		if err := c.Ensure(*tickets); err != nil {
			return err
		}
	}
	if err := s.readSnapshotRows(c, instance, keyColumn, batch); err != nil {
		return err
	}
	return readSnapshotTable(c, batch)
}

// readSnapshotTable adds the table's identity to snapshots that have just been read.
func readSnapshotTable(c sqlstore.Conn, batch []*reservation) error {
	table, err := c.ReadTableIdentity(batch[0].snapshot.generation.Server, batch[0].listTables()...)
	for _, r := range batch {
		r.snapshot.generation.Table = table
	}
	return err
}

// readSnapshotRows sets the snapshot of each reservation, apart from the table's identity. It writes
// nothing, and fails if a table is missing.
func (s *server) readSnapshotRows(c sqlstore.Conn, instance sqlstore.Server, keyColumn keyColumnInfo, batch []*reservation) error {
	readAt := time.Now()
	var names []string
	for _, r := range batch {
		if err := keyColumn.validateCounterName(s.table.Name, r.name); err != nil {
			return err
		}
		names = append(names, r.name)
	}
	snapshots, err := s.readCounters(c, keyColumn, names)
	if err != nil {
		s.cachedKeyColumn.Store(nil) // a dump may have brought another table
		return err
	}
	first := batch[0] // a counter with a ticket table is never in a larger batch
	if first.tickets != nil {
		if err := first.readTickets(c, instance, &snapshots[0]); err != nil {
			return err
		}
	}
	for i, r := range batch {
		r.snapshot = snapshots[i]
		r.snapshot.generation = sqlstore.Generation{Server: instance}
		r.snapshot.keyColumn = keyColumn
		r.snapshot.readAt = readAt
	}
	return nil
}

// readCounters returns a snapshot with the two rows of each name.
func (s *server) readCounters(c sqlstore.Conn, keyColumn keyColumnInfo, names []string) ([]counterSnapshot, error) {
	rowNames := slices.Clone(names)
	if keyColumn.hasMetadata {
		for _, name := range names {
			rowNames = append(rowNames, metadataPrefix+name)
		}
	}
	rows, err := s.readRows(c, rowNames)
	if err != nil {
		return nil, err
	}
	snapshots := make([]counterSnapshot, len(names))
	for i := range names {
		snapshots[i].counterRow = rows[i]
		snapshots[i].isDurable = s.isDurable
		if keyColumn.hasMetadata {
			snapshots[i].metadata = rows[len(names)+i].asMetadata()
		}
	}
	return snapshots, nil
}

// The server matches rows to names, since a user's column may ignore case or padding.
const selectRows = `SELECT {index}, place, incarnation, COALESCE(max_id, 0), COALESCE(step, 1), margin, narrow, COALESCE(version, 0)
FROM {table} WHERE biz_type IN ({names})`

// buildIndexCase returns the expression for the index in names of a row's name.
func buildIndexCase(names []string) dialect.Case {
	index := dialect.Case{Column: "biz_type"}
	for i, name := range names {
		index.Keys = append(index.Keys, name)
		index.Values = append(index.Values, dialect.Raw(strconv.Itoa(i)))
	}
	return index
}

// readRows returns the row of each name, which is zero if it is missing.
func (s *server) readRows(c sqlstore.Conn, names []string) ([]counterRow, error) {
	index, rows := buildIndexCase(names), make([]counterRow, len(names))
	err := c.Query(selectRows, s.addTableArgs(sqlstore.Args{"index": index, "names": index.Keys}), func(result *sql.Rows) error {
		var i int
		row := counterRow{exists: true}
		if err := result.Scan(&i, &row.partition, &row.instanceID, &row.value, &row.step, &row.margin, &row.capacity, &row.version); err != nil {
			return err
		}
		if rows[i].exists {
			return fmt.Errorf("%w: %s has several rows whose biz_type is %s (keep the one with the largest max_id)", strategies.ErrMisconfigured, s.table.Name, names[i])
		}
		rows[i] = row
		return nil
	})
	return rows, err
}

const selectEarlierPeriod = `SELECT biz_type FROM {table} WHERE biz_type > {head} AND biz_type < {name} AND LENGTH(biz_type) = LENGTH({name})
AND SUBSTR(biz_type, 1, {head_length}) = {head} AND SUBSTR(biz_type, {tail_start}) = {tail} ORDER BY biz_type DESC LIMIT 1`

// readEarlierPeriod returns the latest counter that differs from name, such as
// "order,period=2027-01,scope=7", only by an earlier period. It returns nil if there is none.
func (s *server) readEarlierPeriod(c sqlstore.Conn, r *reservation) (*counterSnapshot, error) {
	const periodKey = ",period="
	prefix, rest, hasPeriod := strings.Cut(r.name, periodKey)
	if !hasPeriod {
		return nil, nil
	}
	period, _, _ := strings.Cut(rest, ",")
	headLength := utf8.RuneCountInString(prefix + periodKey)
	var earlierName string
	err := c.Query(selectEarlierPeriod, s.addTableArgs(sqlstore.Args{
		"name": r.name, "head": prefix + periodKey, "tail": rest[len(period):],
		"head_length": dialect.Raw(strconv.Itoa(headLength)), "tail_start": dialect.Raw(strconv.Itoa(headLength + len(period) + 1)),
	}), sqlstore.Into(&earlierName))
	if err != nil || earlierName == "" {
		return nil, err
	}
	snapshots, err := s.readCounters(c, r.snapshot.keyColumn, []string{earlierName})
	if err != nil {
		return nil, err
	}
	snapshots[0].generation = r.snapshot.generation
	return &snapshots[0], nil
}

// A namedRow is a row to insert.
type namedRow struct {
	name string
	counterRow
	onInsertError func(error)
}

// Not INSERT IGNORE, which would truncate a name to fit a user's column.
const insertRows = "INSERT INTO {table} (biz_type, max_id, step, version, place, incarnation, margin, narrow) VALUES {rows}"

// insertRows inserts rows. One that another client has inserted first is no error. For one that the
// table refuses, it calls onInsertError.
func (s *server) insertRows(c sqlstore.Conn, rows []namedRow) error {
	if len(rows) == 0 {
		return nil
	}
	var names []string
	var values dialect.List
	for _, row := range rows {
		names = append(names, row.name)
		values = append(values, dialect.List{row.name, row.value, row.step, row.version, row.partition, row.instanceID, row.margin, int64(row.capacity)})
	}
	_, _, insertErr := c.Exec(insertRows, s.addTableArgs(sqlstore.Args{"rows": values}))
	if insertErr == nil && len(rows) > 1 && c.Store.Replan != "" {
		_, _, _ = c.Exec(c.Store.Replan, nil) // only for speed
	}
	if insertErr == nil || c.LostRace(insertErr) {
		return insertErr
	}
	stored, err := s.readRows(c, names)
	if err != nil {
		return fmt.Errorf("%w (after INSERT failed: %w)", err, insertErr)
	}
	var missing []namedRow
	for i, row := range rows {
		if !stored[i].exists {
			missing = append(missing, row)
		}
	}
	if len(missing) < len(rows) {
		return s.insertRows(c, missing)
	}
	if len(rows) == 1 {
		rows[0].onInsertError(insertErr)
		return nil
	}
	for row := range slices.Chunk(rows, 1) { // to find the ones that are refused
		if err := s.insertRows(c, row); err != nil {
			return err
		}
	}
	return nil
}

// ensureMetadata inserts the metadata rows that are missing. A counter works without one, so a table
// that refuses it only causes a warning.
func (s *server) ensureMetadata(c sqlstore.Conn, batch []*reservation) error {
	var rows []namedRow
	for _, r := range batch {
		// A metadata row beside an empty ticket table is a sign of a loss, which only a recovery may erase.
		if r.tickets != nil && (!r.snapshot.metadata.exists || r.plan.recordsTable) {
			if _, _, err := c.Exec(insertTicketRow, r.addRowArgs(sqlstore.Args{})); err != nil {
				return err
			}
		}
		if r.snapshot.metadata.exists {
			continue
		}
		rows = append(rows, namedRow{name: metadataPrefix + r.name, counterRow: counterRow{step: 1}, onInsertError: func(err error) {
			r.addWarning(fmt.Errorf("%s refuses the row %s, so a new process cannot detect a loaded dump or a deleted counter: %w", s.table.Name, metadataPrefix+r.name, err))
		}})
	}
	return s.insertRows(c, rows)
}

// updateMetadata applies an assignment to the metadata row of each reservation, if the table can
// have such rows. getValue gives the assignment's {value}.
func updateMetadata[T int64 | string](c sqlstore.Conn, batch []*reservation, assignment string, getValue func(*reservation) T) error {
	if len(batch) == 0 || !batch[0].snapshot.keyColumn.hasMetadata {
		return nil
	}
	s := batch[0].server
	if err := s.ensureMetadata(c, batch); err != nil {
		return err
	}
	var names dialect.List
	var rowArgs []sqlstore.Args
	for _, r := range batch {
		names = append(names, metadataPrefix+r.name)
		rowArgs = append(rowArgs, sqlstore.Args{"value": getValue(r)})
	}
	_, _, err := c.Exec("UPDATE {table} SET "+assignment+" WHERE biz_type IN ({names})", s.mergeArgs(names, rowArgs))
	return err
}

func recordTableIdentity(c sqlstore.Conn, batch []*reservation) error {
	return updateMetadata(c, batch, "incarnation = {value}", func(r *reservation) string {
		return r.snapshot.generation.Table.Supersede(r.snapshot.metadata.table).String()
	})
}

const (
	// rowIsUnchanged and the dialect's SameServer are the fence.
	rowIsUnchanged = "biz_type IN ({names}) AND place = {partition} AND incarnation = {recorded_id} AND narrow = {capacity}"
	rowMatches     = rowIsUnchanged + " AND max_id BETWEEN {min_value} AND {max_value}"
	// A write for several rows changes all or none, since MySQL could not tell which. LIMIT lets it read
	// the table that it updates.
	allRowsMatch = "{row_count} = (SELECT COUNT(*) FROM (SELECT 1 FROM {table} WHERE " + rowMatches + " ORDER BY biz_type LIMIT {row_count} FOR UPDATE) locked)"

	recoverCounter = "max_id = {greatest}(max_id, {floor}), margin = {greatest}(margin, {margin}), narrow = {new_capacity}, incarnation = {new_id}"
)

// buildFenceArgs returns the parameters of rowIsUnchanged and SameServer, apart from {names}.
func (r *reservation) buildFenceArgs() sqlstore.Args {
	args := make(sqlstore.Args, 16) // a map that grows is slow
	args["partition"] = r.snapshot.partition
	args["recorded_id"] = r.snapshot.instanceID
	args["capacity"] = int64(r.snapshot.capacity)
	args["instance_id"] = r.snapshot.generation.Server.InstanceID
	return args
}

// buildUpdate returns the statement that applies the rowUpdate of each reservation.
func (s *server) buildUpdate(assignments string, group []*reservation) (string, sqlstore.Args) {
	var names dialect.List
	var rowArgs []sqlstore.Args
	for _, r := range group {
		update := r.plan.update
		args := r.buildFenceArgs()
		args["min_value"], args["max_value"] = update.minValue, update.maxValue
		args["floor"], args["count"] = update.floor, update.count
		args["new_id"], args["new_capacity"], args["margin"] = update.instanceID, int64(update.capacity), update.margin
		args["table_id"] = r.snapshot.generation.Table.ID()
		names = append(names, r.name)
		rowArgs = append(rowArgs, args)
	}
	args := s.mergeArgs(names, rowArgs)
	conditions := rowMatches
	if s.db.Store.SameTable != "" {
		conditions += " AND " + s.db.Store.SameTable
		args["quoted_name"] = string(s.db.QuoteTable(s.table.Name))
	}
	if len(group) > 1 {
		conditions += " AND " + allRowsMatch
		args["row_count"] = dialect.Raw(strconv.Itoa(len(group)))
	}
	return "UPDATE {table} SET " + assignments + ", version = " + dialect.NextVersion + " WHERE " + conditions + " AND " + s.db.Store.SameServer, args
}

// updateRecoveredRows reports whether the conditions held.
func (s *server) updateRecoveredRows(c sqlstore.Conn, group []*reservation) (bool, error) {
	rowCount, _, err := c.Exec(s.buildUpdate(recoverCounter, group))
	return rowCount == int64(len(group)), err
}

// updateAdvancedRows returns the new value of each counter, or nil if the conditions did not hold.
func (s *server) updateAdvancedRows(c sqlstore.Conn, group []*reservation) ([]int64, error) {
	if group[0].tickets != nil {
		return group[0].takeTickets(c)
	}
	if len(group) == 1 || c.Store.CanReturnIndexes {
		return s.advanceRows(c, group...)
	}
	// The statement cannot tell the new values, so each counter must stand exactly where it was read.
	var newValues []int64
	for _, r := range group {
		r.plan.update.minValue = r.snapshot.value
		r.plan.update.maxValue = r.snapshot.value
		newValues = append(newValues, max(r.snapshot.value, r.plan.update.floor)+r.plan.update.count)
	}
	rowCount, _, err := c.Exec(s.buildUpdate(c.Store.AdvanceCounter, group))
	if err != nil || rowCount != int64(len(group)) {
		return nil, err
	}
	return newValues, nil
}

// advanceRows is updateAdvancedRows for a statement that returns the new values.
func (s *server) advanceRows(c sqlstore.Conn, group ...*reservation) ([]int64, error) {
	statement, args := s.buildUpdate(c.Store.AdvanceCounter, group)
	if c.InsertID {
		return execForInsertID(c, statement, args)
	}
	names := make([]string, len(group))
	for i, r := range group {
		names[i] = r.name
	}
	args["index"] = dialect.Raw("0")
	if len(group) > 1 {
		args["index"] = buildIndexCase(names)
	}
	newValues, rowCount := make([]int64, len(group)), 0
	err := c.Query(statement+" RETURNING {index}, max_id", args, func(rows *sql.Rows) error {
		var i int
		var value int64
		err := rows.Scan(&i, &value)
		newValues[i] = value
		rowCount++
		return err
	})
	if err != nil || rowCount != len(group) {
		return nil, err
	}
	return newValues, nil
}

// execForInsertID returns the statement's own insert id, or nil if it changed no row. A later
// SELECT LAST_INSERT_ID() could run on another connection.
func execForInsertID(c sqlstore.Conn, statement string, args sqlstore.Args) ([]int64, error) {
	rowCount, insertID, err := c.Exec(statement, args)
	if err != nil || rowCount == 0 {
		return nil, err
	}
	return []int64{insertID}, nil
}

func (s *server) addTableArgs(args sqlstore.Args) sqlstore.Args {
	args["table"] = s.db.QuoteTable(s.table.Name)
	args["greatest"] = s.db.Store.Greatest
	return args
}

// mergeArgs returns the parameters of a statement for the rows with these names.
func (s *server) mergeArgs(names dialect.List, rowArgs []sqlstore.Args) sqlstore.Args {
	args := dialect.MergeArgs("biz_type", names, rowArgs)
	args["names"] = names
	return s.addTableArgs(args)
}

// addRowArgs adds the parameters that name one counter and its tables.
func (k *counter) addRowArgs(args sqlstore.Args) sqlstore.Args {
	args["names"] = k.name
	if k.tickets != nil {
		args["tickets"] = k.db.QuoteTable(k.tickets.Name)
	}
	return k.addTableArgs(args)
}
