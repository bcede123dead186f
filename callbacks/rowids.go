package callbacks

import (
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/txtrack"
)

// SQLite reissues the rowids of a transaction that rolled back. A retry that renews a gapless number
// must renew them too, in the row and in its associations, or it would overwrite a competitor's rows.

// findRowID returns the auto-increment primary key of a struct, or the invalid value.
func findRowID(stmt *gorm.Statement, s *schema.Schema, row reflect.Value) reflect.Value {
	primary := s.PrioritizedPrimaryField
	if primary == nil || !primary.AutoIncrement {
		return reflect.Value{}
	}
	return findCell(stmt, primary, row)
}

// trackRowIDs wraps gorm:create on SQLite.
func (ch *Chain) trackRowIDs(create func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		stmt := db.Statement
		var assignments []txtrack.Assignment
		c, _ := stmt.Clauses[stateClause].Expression.(*createState)
		if stmt.Schema != nil && (c != nil && c.numbering != nil || statement.IsAssociation(db)) && gormcompat.InTransaction(stmt.ConnPool) {
			statement.VisitStructs(stmt.ReflectValue, stmt.Schema.ModelType, func(row reflect.Value) {
				if cell := findRowID(stmt, stmt.Schema, row); cell.IsValid() && statement.IsEmpty(cell) {
					assignments = append(assignments, txtrack.Assignment{Cell: cell})
				}
			})
		}
		create(db)
		if db.Error != nil || len(assignments) == 0 {
			return
		}
		for i := range assignments {
			assignments[i].Number = statement.Identity(assignments[i].Cell)
		}
		ch.tracker.Record(stmt.ConnPool, assignments)
	}
}

// isRolledBackRowID reports whether cell holds a rowid from a transaction that did not commit.
func (ch *Chain) isRolledBackRowID(stmt *gorm.Statement, cell reflect.Value) bool {
	if !cell.IsValid() || statement.IsEmpty(cell) {
		return false
	}
	status, _ := ch.tracker.Lookup(stmt.ConnPool, cell, statement.Identity(cell))
	return status == txtrack.RolledBack
}

// discardRowIDs empties the rolled-back rowids of a struct and of the structs that it refers to.
func (ch *Chain) discardRowIDs(stmt *gorm.Statement, s *schema.Schema, row reflect.Value, visited map[reflect.Value]bool) {
	if visited[row] {
		return
	}
	visited[row] = true
	if cell := findRowID(stmt, s, row); ch.isRolledBackRowID(stmt, cell) {
		ch.tracker.Forget(cell)
		cell.SetZero()
	}
	r := &s.Relationships
	for _, relation := range slices.Concat(r.BelongsTo, r.HasOne, r.HasMany, r.Many2Many) {
		statement.VisitStructs(findCell(stmt, relation.Field, row), relation.FieldSchema.ModelType, func(other reflect.Value) {
			ch.discardRowIDs(stmt, relation.FieldSchema, other, visited)
		})
	}
}
