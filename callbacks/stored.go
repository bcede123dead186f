package callbacks

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// This file reads and updates the stored rows of an assignment, through GORM and so through its plugins.

// rowsPerUpdate limits a CASE, whose cost is quadratic in the number of rows.
const rowsPerUpdate = 500

var lockForUpdate = clause.Locking{Strength: clause.LockingStrengthUpdate}

func (c *createState) hasPrimaryKey(row statement.Row) bool {
	return row.HasPrimaryKey(c.Stmt.Context, c.Model)
}

func (c *createState) formatPrimaryKey(row statement.Row) string {
	return row.FormatPrimaryKey(c.Stmt.Context, c.Model)
}

// sortByPrimaryKey returns the indexes of the rows in the order in which every process locks them.
func (c *createState) sortByPrimaryKey() []int {
	indexes := c.listRowIndexes()
	slices.SortFunc(indexes, func(i, j int) (order int) {
		for _, f := range c.Model.PrimaryFields {
			a, b := reflect.Indirect(c.Rows[i].Get(c.Stmt.Context, f)), reflect.Indirect(c.Rows[j].Get(c.Stmt.Context, f))
			switch {
			case order != 0:
			case a.CanInt() && b.CanInt():
				order = cmp.Compare(a.Int(), b.Int())
			case a.CanUint() && b.CanUint():
				order = cmp.Compare(a.Uint(), b.Uint())
			default:
				order = strings.Compare(statement.Identity(a), statement.Identity(b))
			}
		}
		return order
	})
	return indexes
}

// matchPrimaryKey returns the condition that selects the rows with these indexes.
func (c *createState) matchPrimaryKey(indexes ...int) clause.Expression {
	var tuples [][]any
	for _, i := range indexes {
		var tuple []any
		for _, f := range c.Model.PrimaryFields {
			tuple = append(tuple, c.Argument(i, f))
		}
		tuples = append(tuples, tuple)
	}
	column, values := schema.ToQueryValues(clause.CurrentTable, c.Model.PrimaryFieldDBNames, tuples)
	return clause.IN{Column: column, Values: values}
}

// newStatement returns a statement on the caller's table and conditions, which runs no hook.
func (c *createState) newStatement() *gorm.DB {
	return c.DB.Session(&gorm.Session{SkipHooks: true}).Model(reflect.New(c.Model.ModelType).Interface())
}

func (a *assignment) readStoredRows(clauses ...clause.Expression) error {
	a.stored = make([]reflect.Value, len(a.Rows))
	return a.VisitTables(a.sortByPrimaryKey(), func(indexes []int) error {
		for indexes := range slices.Chunk(indexes, catalog.ListSize/len(a.Model.PrimaryFields)) {
			if err := a.readChunk(indexes, clauses); err != nil {
				return err
			}
		}
		return nil
	})
}

func (a *assignment) readChunk(indexes []int, clauses []clause.Expression) error {
	found, err := a.queryRows(indexes, clauses)
	if err != nil {
		return err
	}
	byPrimaryKey := make(map[string]reflect.Value, len(indexes))
	for i := range found.Len() {
		byPrimaryKey[a.formatPrimaryKey(statement.NewRow(found.Index(i)))] = found.Index(i)
	}
	for _, i := range indexes {
		a.stored[i] = byPrimaryKey[a.formatPrimaryKey(a.Rows[i])]
		if a.stored[i].IsValid() {
			continue
		}
		found, err := a.queryRows([]int{i}, clauses) // the column may store the key in another spelling
		if err != nil {
			return err
		}
		if found.Len() == 0 {
			return fmt.Errorf("%w: no row has the primary key %s", gorm.ErrRecordNotFound, a.formatPrimaryKey(a.Rows[i]))
		}
		a.stored[i] = found.Index(0)
	}
	return nil
}

// queryRows returns a slice of the model.
func (a *assignment) queryRows(indexes []int, clauses []clause.Expression) (reflect.Value, error) {
	query := a.newStatement().Where(a.matchPrimaryKey(indexes...)).Clauses(clauses...)
	var selected clause.Select
	for _, f := range a.listColumns() {
		column := clause.Column{Table: clause.CurrentTable, Name: f.DBName}
		selected.Columns = append(selected.Columns, column)
		if f.PrimaryKey {
			query = query.Order(clause.OrderByColumn{Column: column})
		}
	}
	found := reflect.New(reflect.SliceOf(a.Model.ModelType))
	err := query.Clauses(selected).Find(found.Interface()).Error
	return found.Elem(), err
}

func (a *assignment) updateRows() error {
	var columns []*schema.Field
	var indexes []int
	for i, written := range a.written {
		if len(written) > 0 {
			indexes = append(indexes, i)
		}
		for _, f := range written {
			if !slices.Contains(columns, f) {
				columns = append(columns, f)
			}
		}
	}
	return a.VisitTables(indexes, func(indexes []int) error { return a.updateTable(indexes, columns) })
}

func (a *assignment) updateTable(indexes []int, columns []*schema.Field) error {
	parametersPerRow := (len(columns) + 1) * (len(a.Model.PrimaryFields) + 1)
	for indexes := range slices.Chunk(indexes, min(rowsPerUpdate, catalog.MaxParameters/parametersPerRow)) {
		var set clause.Set
		for _, f := range columns {
			set = append(set, clause.Assignment{Column: clause.Column{Name: f.DBName}, Value: a.buildNewValue(f, indexes)})
		}
		result := a.newStatement().Where(a.matchPrimaryKey(indexes...)).Clauses(set).UpdateColumns(map[string]any{})
		if result.Error != nil {
			return result.Error
		}
		if result.RowsAffected != int64(len(indexes)) {
			return fmt.Errorf("%w: the UPDATE changed %d of %d rows, as when a policy or a trigger skips some", gorm.ErrInvalidData, result.RowsAffected, len(indexes))
		}
	}
	return nil
}

// buildNewValue returns the value of a column in the UPDATE of the rows with these indexes.
func (a *assignment) buildNewValue(f *schema.Field, indexes []int) clause.Expression {
	column := clause.Column{Name: f.DBName}
	var cases []clause.Expression
	for _, i := range indexes {
		if slices.Contains(a.written[i], f) {
			cases = append(cases, gorm.Expr("WHEN ? THEN ?", a.matchPrimaryKey(i), a.Argument(i, f)))
		}
	}
	if len(cases) == 0 {
		return gorm.Expr("?", column)
	}
	return gorm.Expr("CASE ? ELSE ? END", catalog.Join(cases, " "), column) // ELSE gives the parameters their type
}
