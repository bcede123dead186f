package field

import (
	"cmp"
	"fmt"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/maxkey"
)

// Peek writes the number that the only row would get now into its cell. It changes nothing in the database.
func (c *Counter) Peek(target *Target, rows []Row) error {
	table := target.GetTable()
	all, err := c.group(rows, c.findCachedAliases(target))
	if err != nil {
		return err
	}
	one := all[0]
	var last int64
	var readErr error
	_, err = table.Try(func() error { // the table of counters may not exist yet
		last, readErr = c.readCounter(target, one)
		return readErr
	})
	if err != nil || readErr != nil && !table.Dialect.MissingTable(readErr) {
		return cmp.Or(err, readErr)
	}
	if last == 0 || !target.isVerified(c, one) {
		depth := maxkey.Sample
		if last == 0 {
			depth = maxkey.Full
		}
		result, err := c.tables.FindMaxKeysOn(table, c.column, listKeys(all), depth)
		if err != nil {
			return fmt.Errorf("reading the numbers that the table has: %w", err)
		}
		last = max(last, result.MaxKeys[one.Key])
	}
	last = max(last, c.options.Start-1)
	if last >= one.maxKey {
		return backend.ExhaustedError{MaxKey: one.maxKey}
	}
	return c.write(one, []int64{last + 1})
}

// readCounter returns the committed value of a gapless counter, or that of the statement's transaction.
// It holds no election.
func (c *Counter) readCounter(target *Target, one *series) (int64, error) {
	name := one.name
	if collation := target.findCollation(c.field); collation != nil {
		classes, err := c.groupByClass([]*series{one}, collation)
		if err != nil {
			return 0, err
		}
		if err := c.callAliasStore(target.DB, classes, c.store.backend.Aliases.FindOwners); err != nil {
			return 0, err
		}
		if classes[0].HasOwner {
			name = classes[0].NamePrefix + classes[0].Owner
		}
	}
	return c.GetTransactional().ReadCounter(target.DB, name)
}

// Raise raises the counter of a preset row up to its number. A gapless one needs a transaction.
func (c *Counter) Raise(target *Target, row Row) error {
	rows := []Row{row}
	all, err := c.group(rows, nil)
	switch {
	case err != nil:
		return err
	case len(all) == 0:
		return fmt.Errorf("%w: %#v is not a number in the field's format, or its scope is not set", gorm.ErrInvalidData, row.Preset.Value)
	case all[0].presets[0].number > all[0].maxKey:
		return fmt.Errorf("%w: %d is above the field's last number, %d", gorm.ErrInvalidData, all[0].presets[0].number, all[0].maxKey)
	case c.field.IsGapless():
		return raiseGapless(target, &Demand{Counter: c, Rows: rows})
	}
	if all, _, err = c.groupByCounter(target, rows); err != nil {
		return err
	}
	one := all[0]
	if err := c.openCounter(one); err != nil {
		return err
	}
	if err := c.raiseLowerBounds(target, all); err != nil {
		return err
	}
	return c.joinTransaction(target, one.allocator).Raise(target.DB.Statement.Context, one.presets[0].number)
}

func raiseGapless(target *Target, demand *Demand) error {
	lock, err := LockCounters(target, []*Demand{demand})
	if err != nil {
		return err
	}
	if err := lock.Seed(); err != nil {
		return err
	}
	return lock.Assign()
}
