package sqlcounter

import (
	"fmt"
	"math"
	"strconv"

	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// TicketTable returns the definition of a table of tickets, which only MySQL has.
func TicketTable(name string) sqlstore.Table {
	return sqlstore.Table{Name: name, Columns: []string{"id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY", "title VARCHAR(128) NOT NULL UNIQUE"}}
}

// replaceTicket takes one ticket or a whole batch in a single statement, so a client that freezes
// holds no lock. The ticket row is found through the counter's row, which is therefore locked first:
// bare REPLACEs deadlock each other. One ticket comes from AUTO_INCREMENT. A batch, or a ticket above
// a floor, names its last key, and AUTO_INCREMENT goes on from there. So does a ticket of a field that
// ends below int64: after a release, AUTO_INCREMENT may be above that end while tickets remain.
const replaceTicket = `REPLACE INTO {tickets} (id, title)
SELECT IF({auto_increment} AND {count} = {stride} AND t.id >= GREATEST(max_id, {floor}), NULL,
  (GREATEST(COALESCE(t.id, 0), max_id, {floor}) - {offset} + {stride}) DIV {stride} * {stride} + ({offset} - {stride} + {count})), biz_type
FROM {table} LEFT JOIN {tickets} t ON t.title = biz_type
WHERE ` + rowIsUnchanged + ` AND GREATEST(COALESCE(t.id, 0), max_id) BETWEEN {min_value} AND {max_value}
AND ({any_settings} OR @@auto_increment_offset = {offset} AND @@auto_increment_increment = {stride}) AND `

// AUTO_INCREMENT does not go back, so only batches get the tickets that were given back.
const releaseTickets = `UPDATE {table} JOIN {tickets} t ON t.title = biz_type SET t.id = {new_value}
WHERE ` + rowIsUnchanged + ` AND t.id = {end} AND {new_value} > 0 AND version = {version} AND `

// takeTickets is updateAdvancedRows for a counter with a ticket table.
func (r *reservation) takeTickets(c sqlstore.Conn) ([]int64, error) {
	update := r.plan.update
	hasAnySettings := r.snapshot.fixedPartition.Stride == 0
	args := r.addRowArgs(r.buildFenceArgs())
	args["min_value"], args["max_value"] = update.minValue, update.maxValue
	args["floor"], args["count"] = update.floor, update.count
	// What seldom changes goes into the text, where the server evaluates it only once.
	args["offset"] = dialect.Raw(strconv.FormatInt(r.request.partition.Offset, 10))
	args["stride"] = dialect.Raw(strconv.FormatInt(r.request.partition.Stride, 10))
	args["any_settings"] = dialect.Raw(strconv.FormatBool(hasAnySettings))
	args["auto_increment"] = dialect.Raw(strconv.FormatBool(!hasAnySettings && r.request.Max == math.MaxInt64))
	statement := replaceTicket + c.Store.SameServer + " FOR UPDATE"
	if update.count > 0 {
		return execForInsertID(c, statement, args)
	}
	// A probe takes no ticket. The server still checks the privileges, and the counter's row the fence.
	args["max_value"] = int64(-1)
	if _, _, err := c.Exec(statement, args); err != nil {
		return nil, err
	}
	r.plan.update = rowUpdate{maxValue: r.snapshot.value}
	return r.advanceRows(c, r)
}

// insertTicketRow makes sure of a row that uses up no ticket.
const insertTicketRow = "INSERT IGNORE INTO {tickets} (id, title) VALUES (-1, {names})"

const selectTickets = "SELECT @@auto_increment_offset, @@auto_increment_increment, COALESCE(MAX(id), 0), COUNT(*) FROM {table}"

// readTickets adds the last ticket to a snapshot, and the partition that the server's settings give.
func (k *counter) readTickets(c sqlstore.Conn, instance sqlstore.Server, snapshot *counterSnapshot) error {
	var offset, increment, lastTicket, rowCount int64
	if err := c.Query(selectTickets, k.tickets.Args(c.Dialect), sqlstore.Into(&offset, &increment, &lastTicket, &rowCount)); err != nil {
		return err
	}
	if offset > increment {
		return fmt.Errorf("%w: auto_increment_offset %d is above auto_increment_increment %d (lower it)", strategies.ErrMisconfigured, offset, increment)
	}
	snapshot.value = max(snapshot.value, lastTicket)
	snapshot.isTicketsEmptied = snapshot.metadata.exists && rowCount == 0
	// Galera changes the settings from node to node, although its nodes share one ticket table.
	if instance.Cluster == "" {
		snapshot.fixedPartition = partition.New(offset, increment, "")
	}
	return nil
}
