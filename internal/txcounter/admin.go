package txcounter

import (
	"context"

	"github.com/gorm-idgen/idgen/internal/sqlstore"
)

// ListCounters returns a page of the counters in one database, without their Sequence and Primary. It only reads.
func ListCounters(ctx context.Context, db *sqlstore.DB, table sqlstore.Table, page sqlstore.Page) (counters []sqlstore.ListedCounter, err error) {
	err = db.RunUnvalidated(ctx, func(c sqlstore.Conn) error {
		counters, err = c.ReadPage(table, sqlstore.CounterColumns{Name: "name", Class: "'1/1'", Position: "last_number"}, page)
		return err
	})
	return counters, err
}

// A counter at zero has not been seeded from the tables yet, and any other value would suppress that scan.
const raiseCounter = "UPDATE {table} SET last_number = {greatest}(last_number, {floor}) WHERE name = {name} AND last_number > 0"

// RaiseCounter makes a counter at least floor, after the transaction that has locked it has ended.
// It does nothing if the counter is missing or zero.
func RaiseCounter(ctx context.Context, db *sqlstore.DB, table sqlstore.Table, name string, floor int64) error {
	return db.RunUnvalidated(ctx, func(c sqlstore.Conn) error {
		args := sqlstore.Args{"table": c.QuoteTable(table.Name), "greatest": c.Store.Greatest, "name": name, "floor": floor}
		for {
			_, _, err := c.Exec(raiseCounter, args)
			if c.MissingTable(err) {
				return nil
			}
			if !c.LostRace(err) {
				return err
			}
		}
	})
}
