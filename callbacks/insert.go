package callbacks

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/routing"
	"github.com/gorm-idgen/idgen/internal/upsert"
)

// insert runs after hooks, in the transaction, just before GORM builds the INSERT.
func (c *createState) insert() error {
	c.markHookModifiedKeys()
	if c.hasFailed() {
		return nil
	}
	if c.router != nil && routing.NamesTable(c.Stmt) { // a hook has
		c.setRouter(nil)
		c.target.State = nil
	}
	if err := c.runOnSampleTable(c.fillRemainingKeys); err != nil {
		return err
	}
	c.isAttempted = true
	if c.router != nil {
		return c.groupByTable()
	}
	return c.prepareInsert()
}

func (c *createState) fillRemainingKeys() error {
	c.DropOmitted()
	if err := c.followSchemaChange(); err != nil {
		return err
	}
	if err := c.discardUncommittedKeys(); err != nil {
		return err
	}
	if err := c.fillAfterHooks(); err != nil {
		return err
	}
	if err := c.checkShardedUpsert(); err != nil {
		return err
	}
	if err := c.fillGapless(); err != nil {
		return err
	}
	return c.runAfterAssignOfCreate()
}

// prepareInsert runs once for each table.
func (c *createState) prepareInsert() (err error) {
	c.deleteEmptyManualKeys()
	c.includeKeys()
	if hasClauses := len(c.Stmt.Clauses) > 1; hasClauses && upsert.Is(c.Stmt) { // one is our state
		if c.upsert, err = upsert.Guard(&c.Batch, c.getTable()); err != nil {
			return wrapError(c.Model.Name, err)
		}
	}
	return c.askForKeys()
}

// includeKeys makes GORM insert the keys, and leave them alone afterwards.
func (c *createState) includeKeys() {
	stmt := c.Stmt
	stmt.Schema = cmp.Or(c.model.plain, c.Model)
	// Without the plugin, keys that the database generates would take no parameters.
	isLarge := len(c.Rows)*len(c.Model.DBNames) > catalog.MaxParameters
	if len(c.Keys) < len(c.model.keys) || isLarge {
		var keys []*field.Field
		for _, key := range c.Keys {
			keys = append(keys, key.Field)
		}
		stmt.Schema = withPlainKeys(c.Model, keys)
	}
	if isLarge && !c.getTable().Rewritten() {
		c.inlineKeys()
	}
	isMapList := c.Rows[0].IsMap() && stmt.ReflectValue.Kind() != reflect.Map
	if isMapList && len(stmt.Schema.FieldsWithDefaultDBValue) > 0 {
		// GORM appends the rows of RETURNING to a list of maps, or fails.
		stmt.Schema = gormcompat.CopySchema(stmt.Schema)
		stmt.Schema.FieldsWithDefaultDBValue = nil
	}
	for _, key := range c.Keys {
		if selects := stmt.Selects; key.Unselected {
			stmt.Selects = append(slices.Clip(selects), key.Schema.DBName)
			c.OnRestore(func() { stmt.Selects = selects })
		}
	}
}

// inlineKeys makes GORM write the keys as literals. The statement's schema must be its own copy.
func (c *createState) inlineKeys() {
	t := c.getTable()
	for _, key := range c.Keys {
		column := t.FindCachedColumn(key.Schema)
		if !key.Schema.HasDefaultValue || key.Sample == nil || key.IsManual {
			continue
		}
		c.Stmt.Schema.FieldsByDBName[key.Schema.DBName].ValueOf = func(ctx context.Context, row reflect.Value) (any, bool) {
			argument, isZero := key.Schema.ValueOf(ctx, row)
			value, err := format.GetDriverValue(reflect.ValueOf(argument))
			if literal, isKnown := t.FormatLiteral(value, column); isKnown && err == nil {
				return literal, isZero
			}
			return argument, isZero
		}
	}
}

// withPlainKeys returns a copy of s in which the keys are ordinary columns that UpdateAll leaves
// alone. GORM would otherwise overwrite them with LastInsertId or with misaligned RETURNING rows.
func withPlainKeys(s *schema.Schema, keys []*field.Field) *schema.Schema {
	schemaCopy := gormcompat.CopySchema(s)
	schemaCopy.FieldsByDBName, schemaCopy.FieldsByName = maps.Clone(s.FieldsByDBName), maps.Clone(s.FieldsByName)
	for _, key := range keys {
		plain := *key.Schema
		plain.HasDefaultValue, plain.DefaultValueInterface, plain.Updatable = false, nil, false
		if key.IsManual && key.IsNullable() {
			storeEmptyAsNull(&plain)
		}
		schemaCopy.FieldsByDBName[plain.DBName], schemaCopy.FieldsByName[plain.BindName()] = &plain, &plain
		schemaCopy.FieldsWithDefaultDBValue = slices.DeleteFunc(slices.Clone(schemaCopy.FieldsWithDefaultDBValue), func(f *schema.Field) bool { return f == key.Schema })
		if schemaCopy.PrioritizedPrimaryField == key.Schema {
			schemaCopy.PrioritizedPrimaryField = &plain
		}
	}
	return schemaCopy
}
