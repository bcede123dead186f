// Package upsert matches the rows of an upsert to their keys. BuildPlan makes the decisions. Guard
// applies them before the INSERT, so that no generated key changes a stored row. Settle follows them
// after it, and gives each row that had a conflict the keys of the stored row.
package upsert

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// Upsert is a create that handles conflicts, such as Save of a slice or the save of an association.
type Upsert struct {
	*statement.Batch
	// MetNewIndex says that a row had a conflict on an index that is newer than the cached layout.
	MetNewIndex bool

	table    *catalog.Table
	layout   *catalog.Layout
	conflict Conflict
	keys     []Key // Batch.Keys with their properties
	plan     Plan
}

// Is reports whether a statement is an upsert.
func Is(stmt *gorm.Statement) bool {
	conflict := readConflict(stmt)
	return conflict.HasClause || conflict.IsOpaque
}

func readConflict(stmt *gorm.Statement) Conflict {
	insert, _ := stmt.Clauses["INSERT"].Expression.(clause.Insert)
	modifier := strings.ToUpper(insert.Modifier)
	hasModifier := strings.Contains(modifier, "IGNORE") || strings.Contains(modifier, "REPLACE")
	entry, isPresent := stmt.Clauses[statement.OnConflict]
	onConflict, hasClause := entry.Expression.(clause.OnConflict)
	return Conflict{OnConflict: onConflict, HasClause: hasClause, IsOpaque: hasModifier || isPresent && !hasClause}
}

func newUpsert(b *statement.Batch, t *catalog.Table) *Upsert {
	u := &Upsert{Batch: b, table: t, conflict: readConflict(b.Stmt)}
	for _, key := range b.Keys {
		u.keys = append(u.keys, Key{Key: key, IsRandom: key.Random, IsDerived: key.Derived, IsRepeating: key.Repeats()})
	}
	return u
}

// Guard runs before the INSERT of an upsert. It returns nil if the statement became a plain INSERT.
func Guard(b *statement.Batch, t *catalog.Table) (u *Upsert, err error) {
	u = newUpsert(b, t)
	u.preserveStoredKeys()
	u.ReturnKeys(false)
	// A dry run must not query. The layout of an unknown dialect comes from the model.
	if b.DB.DryRun && t.Dialect != nil || !slices.ContainsFunc(b.Keys, statement.Key.AnyGenerated) {
		return u, nil
	}
	if u.layout, err = t.Layout(); err != nil {
		return nil, err
	}
	u.plan = BuildPlan(u.conflict, u.layout.Unique, u.keys, u.readFeatures())
	switch {
	case u.plan.IsPlainInsert:
		u.ReplaceClause(statement.OnConflict, nil)
		return nil, nil
	case u.plan.DroppedField != "":
		return nil, fmt.Errorf(`%w: an upsert on %s may leave out the auto-increment key %s (tag it gorm:"autoIncrement:false", or create the new rows on their own)`,
			gorm.ErrUnsupportedDriver, b.DB.Name(), u.plan.DroppedField)
	case b.DB.DryRun:
		return u, nil
	}
	u.ReturnKeys(u.plan.ReturnsKeys)
	if err := u.checkByLookup(); err != nil {
		return u, err
	}
	u.addUpdateCheck()
	return u, nil
}

func (u *Upsert) readFeatures() Features {
	t := u.table
	isUnscannable := func(key statement.Key) bool {
		return !key.Schema.Readable || !key.CanScan(u.layout.Column(key.Schema))
	}
	usesInsertID := func(assignment clause.Assignment) bool {
		expression, isExpression := assignment.Value.(clause.Expression)
		return isExpression && strings.Contains(strings.ToUpper(fmt.Sprint(expression)), "LAST_INSERT_ID")
	}
	primary := u.Stmt.Schema.PrioritizedPrimaryField
	isInsertIDReadByGORM := primary != nil && primary.HasDefaultValue
	return Features{
		PrimaryKey:        u.Model.PrimaryFieldDBNames,
		RowCount:          len(u.Rows),
		ColumnCount:       len(u.Model.DBNames),
		IsKnownDialect:    t.Dialect != nil,
		AnyIndexConflicts: t.SQL.AnyIndexConflicts,
		HasListedIndexes:  u.layout.Listed,
		InTransaction:     t.InTransaction(),
		CanReturnKeys:     u.SupportsReturning() && u.HoldsModels() && !slices.ContainsFunc(u.Keys, isUnscannable),
		HasReturning:      u.WillReturn(),
		CountsInserts:     t.SQL.CountsInserts,
		CanCheckInUpdate:  t.SQL.Evaluate != "" && !t.Rewritten(),
		IsInsertIDUnused:  !isInsertIDReadByGORM && u.Stmt.Result == nil && !slices.ContainsFunc(u.conflict.DoUpdates, usesInsertID),
	}
}

// preserveStoredKeys stops the update from overwriting a stored key with a generated one.
func (u *Upsert) preserveStoredKeys() {
	if !u.conflict.HasClause || u.conflict.DoNothing {
		return
	}
	var updates clause.Set
	for _, assignment := range u.conflict.DoUpdates {
		k := slices.IndexFunc(u.keys, func(key Key) bool { return key.Schema.DBName == assignment.Column.Name })
		if source, _ := assignment.Value.(clause.Column); k >= 0 && (source.Table == "excluded" || u.keys[k].IsManual) {
			updates = append(updates, u.buildKeyUpdate(u.keys[k])...)
		} else {
			updates = append(updates, assignment)
		}
	}
	for _, key := range u.keys {
		// These are the conditions under which GORM's UpdateAll writes a column.
		f := key.Schema
		isSetByDatabase := f.HasDefaultValue && f.DefaultValueInterface == nil && !strings.EqualFold(f.DefaultValue, "NULL")
		if u.conflict.UpdateAll && !key.Unselected && f.Updatable && !f.PrimaryKey && !isSetByDatabase {
			updates = append(updates, u.buildKeyUpdate(key)...)
		}
	}
	u.conflict.DoUpdates = updates
	if len(updates) == 0 && !u.conflict.UpdateAll {
		u.conflict.DoNothing = true
		u.conflict.Where = clause.Where{}
	}
	u.ReplaceClause(statement.OnConflict, u.conflict.OnConflict)
}

// buildKeyUpdate returns the assignment that writes key only from the rows where the caller set it.
func (u *Upsert) buildKeyUpdate(key Key) clause.Set {
	name := key.Schema.DBName
	switch {
	case key.IsManual:
		return nil
	case key.IsDerived || !key.AnyGenerated():
		return clause.AssignmentColumns([]string{name})
	case key.AllGenerated():
		return nil
	}
	generated := u.Generated(key.Key)
	if len(u.Rows)*(len(u.Model.DBNames)+len(u.Keys)) >= catalog.MaxParameters/2 {
		// Literals keep the statement under the limit on parameters.
		column := u.table.FindCachedColumn(key.Schema)
		for i, argument := range generated {
			value, err := format.GetDriverValue(reflect.ValueOf(argument))
			if literal, isKnown := u.table.FormatLiteral(value, column); isKnown && err == nil {
				generated[i] = literal
			}
		}
	}
	columns := catalog.Args{
		"column":    key.Column(),
		"excluded":  clause.Column{Table: "excluded", Name: name},
		"qualified": clause.Column{Table: clause.CurrentTable, Name: name},
	}
	return clause.Set{{Column: key.Column(), Value: catalog.Bind(dialect.KeepStored, catalog.Args{
		"offered":   catalog.Bind(u.table.SQL.Offered, columns),
		"stored":    catalog.Bind(u.table.SQL.Stored, columns),
		"generated": generated,
	})}}
}

// checkByLookup runs CheckByKeyLookup and CheckByIndexLookup.
func (u *Upsert) checkByLookup() (err error) {
	for k, key := range u.keys {
		var colliding []int
		switch u.plan.CollisionChecks[k] {
		case CheckByKeyLookup:
			colliding, _, err = u.findStoredKeys(key, u.listGeneratedRows(key.Key))
		case CheckByIndexLookup:
			colliding, err = u.findStoredNumbers(key.Key)
		}
		if err != nil {
			return err
		}
		if len(colliding) > 0 {
			return newCollisionError("the generated " + key.Schema.Name + " " + statement.Identity(u.Value(colliding[0], key.Key)))
		}
	}
	return nil
}

// addUpdateCheck adds the assignment for CheckInUpdate and Plan.SignalsConflict. It precedes the
// caller's assignments, which could change the compared columns.
func (u *Upsert) addUpdateCheck() {
	templates := u.table.SQL
	var conditions []clause.Expression
	for k, key := range u.Keys {
		switch {
		case u.plan.CollisionChecks[k] != CheckInUpdate:
		case key.AllGenerated():
			columns := []string{key.Schema.DBName}
			if key.Repeats() {
				columns = listNumberColumns(key)
			}
			var comparisons []clause.Expression
			for _, name := range columns {
				comparisons = append(comparisons, catalog.Bind(templates.SameKey, catalog.Args{"column": clause.Column{Name: name}}))
			}
			conditions = append(conditions, catalog.Join(comparisons, " AND "))
		default:
			conditions = append(conditions, catalog.Bind(templates.SameGeneratedKey, catalog.Args{"column": key.Column(), "generated": u.Generated(key)}))
		}
	}
	if len(conditions) == 0 && !u.plan.SignalsConflict {
		return
	}
	column := u.Keys[0].Column()
	if len(conditions) == 0 {
		conditions = append(conditions, catalog.Bind(templates.Never, catalog.Args{"column": column}))
	}
	template := templates.Evaluate
	if u.plan.SignalsConflict {
		template = templates.EvaluateAndSignal
		u.Stmt.Result = gorm.WithResult()
		u.OnRestore(func() { u.Stmt.Result = nil })
	}
	value := catalog.Bind(template, catalog.Args{"collides": catalog.Join(conditions, " OR "), "column": column})
	checked := u.conflict.OnConflict
	checked.DoNothing = false
	checked.DoUpdates = append(clause.Set{{Column: column, Value: value}}, checked.DoUpdates...)
	u.ReplaceClause(statement.OnConflict, checked)
}

// Explain returns the collision error if CheckInUpdate caused the INSERT's err, and otherwise nil.
func (u *Upsert) Explain(err error) error {
	if !slices.Contains(u.plan.CollisionChecks, CheckInUpdate) || !strings.Contains(err.Error(), u.table.SQL.KeyFailure) {
		return nil
	}
	return newCollisionError("a generated key")
}

func newCollisionError(keyDescription string) error {
	return fmt.Errorf("%w: the table already holds %s, so some writer does not use this sequence, or a short random id has collided", gorm.ErrDuplicatedKey, keyDescription)
}
