package routing

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/statement"
)

// This file finds the rows that a query, an update or a delete is limited to.

// FindRows returns the structs of value, if they have primary keys. Otherwise it returns the one row
// that a condition such as that of First(&order, id) names.
func (r *Router) FindRows(stmt *gorm.Statement, values ...reflect.Value) ([]statement.Row, error) {
	where, _ := stmt.Clauses["WHERE"].Expression.(clause.Where)
	key := map[string]any{}
	if !r.collectKey(where.Exprs, key) {
		return nil, r.newMissingKeyError("a condition with Or can match rows of any table")
	}
	for _, value := range values {
		var rows []statement.Row
		statement.VisitStructs(value, r.Model.ModelType, func(row reflect.Value) { rows = append(rows, statement.NewRow(row)) })
		if slices.ContainsFunc(rows, func(row statement.Row) bool { return row.HasPrimaryKey(stmt.Context, r.Model) }) {
			return rows, nil
		}
	}
	if len(key) == 0 || len(key) < len(r.Model.PrimaryFields) {
		return nil, r.newMissingKeyError("the statement does not name one primary key")
	}
	return []statement.Row{statement.NewRow(reflect.ValueOf(key))}, nil
}

// collectKey adds the values that conditions require of primary fields to key. It reports false if
// they are joined with OR.
func (r *Router) collectKey(conditions []clause.Expression, key map[string]any) bool {
	for _, condition := range conditions {
		switch condition := condition.(type) {
		case clause.OrConditions:
			if len(condition.Exprs) == 1 { // which is how GORM's Or joins it to the previous condition
				return false
			}
		case clause.AndConditions:
			if inner := map[string]any{}; r.collectKey(condition.Exprs, inner) {
				maps.Copy(key, inner)
			}
		case clause.IN:
			// Preload names the column, and must not depend on how many parents there are.
			if column, _ := condition.Column.(clause.Column); column.Name == clause.PrimaryKey && len(condition.Values) == 1 && r.Model.PrioritizedPrimaryField != nil {
				key[r.Model.PrioritizedPrimaryField.DBName] = condition.Values[0]
			}
		case clause.Eq:
			column, _ := condition.Column.(clause.Column)
			if f := r.Model.LookUpField(column.Name); f != nil && f.PrimaryKey && column.Table == clause.CurrentTable {
				key[f.DBName] = condition.Value
			}
		}
	}
	return true
}

// CheckUpdate refuses an update of the primary key, after which the row could be in the wrong table.
func (r *Router) CheckUpdate(stmt *gorm.Statement, rows []statement.Row) error {
	set, _ := stmt.Clauses["SET"].Expression.(clause.Set)
	if err := r.CheckAssignments(set); err != nil {
		return err
	}
	dest, source := reflect.Indirect(reflect.ValueOf(stmt.Dest)), &gorm.Statement{DB: stmt.DB, Schema: r.Model}
	if dest.Kind() == reflect.Struct && source.Parse(stmt.Dest) != nil || dest.Kind() != reflect.Struct && dest.Kind() != reflect.Map {
		return nil //nolint:nilerr // GORM reports it
	}
	selected, isRestricted := stmt.SelectAndOmitColumns(false, true)
	for _, f := range r.Model.PrimaryFields {
		isSelected, isListed := selected[f.DBName]
		sourceField := source.Schema.LookUpField(f.DBName)
		if sourceField == nil || !isSelected && (isListed || isRestricted) {
			continue
		}
		value := statement.NewRow(dest).Get(stmt.Context, sourceField)
		isWritten := value.IsValid() && (isSelected || dest.Kind() == reflect.Map || !value.IsZero())
		isChanged := func(row statement.Row) bool {
			return statement.Identity(row.Get(stmt.Context, f)) != statement.Identity(value)
		}
		if isWritten && slices.ContainsFunc(rows, isChanged) {
			return r.newKeyUpdateError(f)
		}
	}
	return nil
}

// CheckAssignments refuses one that changes the primary key. That of an upsert to the offered value does not.
func (r *Router) CheckAssignments(set clause.Set) error {
	for _, assignment := range set {
		source, _ := assignment.Value.(clause.Column)
		if f := r.Model.LookUpField(assignment.Column.Name); f != nil && f.PrimaryKey && (source.Table != "excluded" || source.Name != f.DBName) {
			return r.newKeyUpdateError(f)
		}
	}
	return nil
}

func (r *Router) newKeyUpdateError(f *schema.Field) error {
	return fmt.Errorf("%w: %s chooses the table of %s, so it cannot be updated (create a new row, and delete the old one)", gorm.ErrInvalidData, f.Name, r.Model.Name)
}

// CheckJoins refuses a join of an association whose model is sharded, since GORM would use its old table.
func CheckJoins(stmt *gorm.Statement) error {
	for _, join := range stmt.Joins {
		model := stmt.Schema
		for name := range strings.SplitSeq(join.Name, ".") {
			relation := model.Relationships.Relations[name]
			if relation == nil || join.Expression != nil {
				break
			}
			model = relation.FieldSchema
			if New(model) != nil {
				return fmt.Errorf("%w: %s has ShardTableName, so Joins(%q) has no table (write the join in SQL, or use a view)", ErrMissingShardKey, model.Name, join.Name)
			}
		}
	}
	return nil
}
