package upsert

import (
	"database/sql"
	"slices"
	"strings"

	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// Presets matches the rows of an upsert that have a gapless number already to stored rows.
type Presets struct {
	upsert *Upsert
	key    statement.Key
}

// NewPresets returns the Presets of one gapless field.
func NewPresets(b *statement.Batch, t *catalog.Table, key statement.Key) (Presets, error) {
	u, err := newLookup(b, t)
	return Presets{u, key}, err
}

// CanConflictOnNumber reports whether a number alone can make a row meet another.
func (p Presets) CanConflictOnNumber() bool { return isIndexed(p.key, p.upsert.plan.Arbiters) }

// FindStored returns those of rows that add no number to the table: each meets a stored row that
// has its number already, or that keeps its own. With latest it reads past the snapshot.
func (p Presets) FindStored(rows []int, latest bool) ([]int, error) {
	u := p.upsert
	look := u.lookUpSnapshot
	if latest {
		look = u.lockingLookup
	}
	return u.loadConflictingRowKeys(rows, nil, p.chooseColumns, u.matchFieldValues, look)
}

// chooseColumns returns the columns on which a stored row must equal a row that meets it on x, or
// nil if meeting a row on x does not make it the same row.
func (p Presets) chooseColumns(x catalog.Index) []string {
	u, isPrimary := p.upsert, slices.Equal(x.Columns, p.upsert.Model.PrimaryFieldDBNames)
	switch {
	case x.Partial && !u.plan.HasTarget:
		return nil
	case x.Position(p.key.Schema) >= 0 && !isPrimary:
		if u.IsAssociation() || !p.namesNumber() && !u.skipsConflicts() {
			return nil
		}
		return x.Columns
	case p.key.IsManual, !p.writesColumn(p.key.Schema.DBName) && !p.WritesScope() && (isPrimary || u.plan.HasTarget || u.skipsConflicts()):
		return x.Columns
	}
	return slices.Concat(x.Columns, listNumberColumns(p.key))
}

// namesNumber reports whether the conflict target includes the number.
func (p Presets) namesNumber() bool {
	isNumber := func(column clause.Column) bool { return strings.EqualFold(column.Name, p.key.Schema.DBName) }
	return p.upsert.plan.HasTarget || slices.ContainsFunc(p.upsert.conflict.Columns, isNumber)
}

// WritesScope reports whether a stored row can get the scope of the row that meets it.
func (p Presets) WritesScope() bool {
	return slices.ContainsFunc(p.key.Scope.Fields, func(f *schema.Field) bool { return p.writesColumn(f.DBName) })
}

func (p Presets) writesColumn(name string) bool {
	u := p.upsert
	setsColumn := func(a clause.Assignment) bool { return strings.EqualFold(a.Column.Name, name) }
	return !u.skipsConflicts() && (u.conflict.IsOpaque || u.conflict.UpdateAll || slices.ContainsFunc(u.conflict.DoUpdates, setsColumn))
}

// FindReparented returns those of rows whose primary key is stored under another parent.
func (p Presets) FindReparented(rows []int) ([]int, error) {
	u := p.upsert
	foreignKeys := u.listForeignKeys()
	if len(foreignKeys) == 0 {
		return nil, nil
	}
	stored, err := u.findEqualRows(rows, u.Model.PrimaryFieldDBNames, u.lockingLookup)
	if err != nil || len(stored) == 0 {
		return nil, err
	}
	unchanged, err := u.findEqualRows(rows, slices.Concat(u.Model.PrimaryFieldDBNames, foreignKeys), u.lockingLookup)
	return subtractRows(stored, unchanged), err
}

// listForeignKeys returns the columns by which the save of an association links a child to its parent.
func (u *Upsert) listForeignKeys() (columns []string) {
	if !u.IsAssociation() {
		return nil
	}
	for _, assignment := range u.conflict.DoUpdates {
		columns = append(columns, assignment.Column.Name)
	}
	if !u.conflict.UpdateAll {
		return columns
	}
	for _, f := range statement.ListForeignKeys(u.Model) { // FullSaveAssociations names no column
		if !statement.IsEmpty(u.Rows[0].Get(u.Stmt.Context, f)) {
			columns = append(columns, f.DBName)
		}
	}
	return columns
}

// skipsConflicts reports whether no stored row can be changed.
func (u *Upsert) skipsConflicts() bool {
	insert, _ := u.Stmt.Clauses["INSERT"].Expression.(clause.Insert)
	return u.conflict.DoNothing || !u.conflict.HasClause && strings.Contains(strings.ToUpper(insert.Modifier), "IGNORE")
}

// lockingLookup also finds rows newer than the transaction's snapshot, before the INSERT.
func (u *Upsert) lockingLookup(columns []any, condition clause.Expression, read func(*sql.Rows) error) error {
	if u.table.Rewritten() {
		return u.lookUpSnapshot(columns, condition, read)
	}
	return u.table.RunWithSharedLock(func(lookup string) error { return u.table.Lookup(lookup, columns, condition, read) })
}

// FindCommitted returns those of rows that the table has, with their primary key and their number.
// The statement need not be an upsert.
func FindCommitted(b *statement.Batch, t *catalog.Table, key statement.Key, rows []int) ([]int, error) {
	u := newUpsert(b, t)
	return u.findEqualRows(rows, slices.Concat(b.Model.PrimaryFieldDBNames, listNumberColumns(key)), u.lockingLookup)
}
