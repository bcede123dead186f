package upsert

import (
	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// RefreshLayout runs before the counters are locked. A gapless number cannot be released from the
// middle of a batch, so an upsert of several rows must know each index on which one can be skipped.
func RefreshLayout(b *statement.Batch, t *catalog.Table) error {
	u, err := newLookup(b, t)
	if err != nil || u.plan.HasTarget || len(b.Rows) == 1 || b.IsAssociation() && !u.conflict.maySkipRows() {
		return err
	}
	_, err = t.ReadLayout()
	return err
}

// newLookup returns an Upsert that can find conflicting rows before all keys are generated.
func newLookup(b *statement.Batch, t *catalog.Table) (*Upsert, error) {
	layout, err := t.Layout()
	if err != nil {
		return nil, err
	}
	u := newUpsert(b, t)
	u.setLayout(layout)
	return u, nil
}

// setLayout selects the arbiters for lookups that run before BuildPlan, or after the indexes changed.
func (u *Upsert) setLayout(layout *catalog.Layout) {
	features := Features{PrimaryKey: u.Model.PrimaryFieldDBNames, AnyIndexConflicts: u.table.SQL.AnyIndexConflicts, HasListedIndexes: layout.Listed}
	u.layout = layout
	u.plan.Arbiters, u.plan.HasTarget = findArbiters(u.conflict, layout.Unique, features)
}

// KeepNumbers runs before gapless numbers are assigned. Each row that will have a conflict gets the
// numbers of the stored row, as if the caller had set them. It returns those rows.
func KeepNumbers(b *statement.Batch, t *catalog.Table, keys []statement.Key) ([]int, error) {
	u, err := newLookup(b, t)
	if err != nil {
		return nil, err
	}
	loaded, err := u.loadConflictingRowKeys(u.listGeneratedRows(keys...), keys, listIndexColumns, u.matchFieldValues, u.lookUpSnapshot)
	for _, row := range loaded {
		for _, key := range keys {
			key.Generated[row] = false
		}
	}
	return loaded, err
}

// HoldsNumbers reports whether the table has each generated number in its row's scope.
func (u *Upsert) HoldsNumbers(key statement.Key) (bool, error) {
	if u.areAllRowsInserted() {
		return true, nil
	}
	rows := u.listGeneratedRows(key)
	stored, err := u.findEqualRows(rows, listNumberColumns(key), u.lookUpSnapshot)
	return len(stored) == len(rows), err
}

// findStoredNumbers returns the rows whose generated number conflicts on the first index that has any.
func (u *Upsert) findStoredNumbers(key statement.Key) ([]int, error) {
	for _, index := range u.layout.Unique {
		if index.Partial || index.Position(key.Schema) < 0 {
			continue
		}
		stored, err := u.findEqualRows(u.listGeneratedRows(key), index.Columns, u.lookUpSnapshot)
		if err != nil || len(stored) > 0 {
			return stored, err
		}
	}
	return nil, nil
}

// listNumberColumns returns the columns of a gapless number and of its scope.
func listNumberColumns(key statement.Key) []string {
	columns := []string{key.Schema.DBName}
	for _, f := range key.Scope.Fields {
		columns = append(columns, f.DBName)
	}
	return columns
}
