package callbacks

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/strategies"
)

// fillBeforeBegin runs before BEGIN and before hooks. It generates the keys that depend on nothing.
func (c *createState) fillBeforeBegin() error {
	c.discardRolledBack()
	if err := c.prepareGapless(); err != nil {
		return err
	}
	// GORM's BEGIN can hide the round trip to the store.
	_, hasBegun := c.Stmt.ConnPool.(gorm.TxCommitter)
	c.target.CanDefer = !hasBegun && !c.DB.SkipDefaultTransaction && !c.Rows[0].IsMap()
	err := c.generateKeys(field.BeforeBegin)
	c.target.CanDefer = false
	c.recordGeneratedKeys()
	return err
}

// finishDeferred runs after BEGIN, and sets the keys that were requested before it.
func (c *createState) finishDeferred() error {
	if len(c.deferred) == 0 || c.hasFailed() {
		return nil
	}
	defer c.recordGeneratedKeys()
	deferred := c.deferred
	c.deferred = nil
	for _, finish := range deferred {
		if err := finish(); err != nil {
			return err
		}
	}
	return nil
}

// fillAfterHooks generates all keys that are still empty, except gapless ones.
func (c *createState) fillAfterHooks() error {
	if err := c.generateKeys(field.BeforeBegin); err != nil {
		return err
	}
	return c.generateKeys(field.AfterHooks)
}

func (c *createState) generateKeys(phase field.Phase) error {
	for _, key := range c.Keys {
		if key.Phase != phase || !c.isGenerated(key) || !c.hasEmptyKey(key) {
			continue
		}
		if err := c.prepareTable(); err != nil {
			return err
		}
		rows, indexes, err := c.readRows(key, emptyRows)
		if err != nil {
			return wrapError(key.Name, err)
		}
		var finish func() error
		if remaining := c.usePredictions(key, rows, indexes); len(remaining) > 0 {
			finish, err = key.Generator.GenerateKeys(&c.target, remaining)
		}
		if err != nil {
			return wrapError(key.Name, err)
		}
		if finish != nil {
			name := key.Name
			c.deferred = append(c.deferred, func() error { return wrapError(name, finish()) })
		}
		c.copyToMaps(key, rows, indexes)
	}
	return nil
}

func (c *createState) hasEmptyKey(key statement.Key) bool {
	return slices.ContainsFunc(c.Rows, func(row statement.Row) bool { return statement.IsEmpty(row.Get(c.Stmt.Context, key.Schema)) })
}

// prepareTable reads what the process does not know yet about the statement's table.
func (c *createState) prepareTable() error {
	target := c.getTarget()
	if !target.IsPrepared() && !c.DB.DryRun {
		c.createCounterTables()
	}
	return target.Prepare(c.model.keys)
}

// followSchemaChange is for a hook or a callback that has set search_path after BEGIN. At the first use
// of that schema, the keys from before BEGIN may be below its rows, so they are generated again.
func (c *createState) followSchemaChange() error {
	before := c.target.State
	if before == nil || c.DB.DryRun || !slices.ContainsFunc(c.Keys, func(key statement.Key) bool { return key.Counter != nil && key.Counter.IsDense() }) {
		return nil
	}
	c.getTable() // which selects the state of the schema
	if c.target.State == before {
		return nil
	}
	if err := c.prepareTable(); err != nil {
		return err
	}
	for _, key := range c.Keys {
		if key.Counter == nil || !key.Counter.IsDense() || !key.AnyGenerated() {
			continue
		}
		floor, err := key.Counter.RaiseAboveSchema(&c.target)
		if err != nil {
			return wrapError(key.Name, err)
		}
		for i := range c.Rows {
			number, _, _ := key.Counter.Scheme.Classify(statement.Identity(c.Value(i, key)), "", time.Time{}, false)
			if !key.Generated[i] || number > floor {
				continue
			}
			if c.model.hasHooks { // which may have copied the key
				return wrapError(key.Name, fmt.Errorf("%w: the key was taken before search_path was set, and that schema has larger ones (retry)", strategies.ErrUnavailable))
			}
			c.Replace(i, key, reflect.Value{})
		}
	}
	return nil
}

// excludePresets follows the INSERT. A counter must not give a key that a caller has just stored.
func (c *createState) excludePresets() {
	for _, key := range c.Keys {
		if key.Generator == nil || key.Counter == nil || !key.Counter.IsDense() || key.AllGenerated() || c.DB.DryRun {
			continue
		}
		if rows, _, err := c.readRows(key, presetRows); err == nil && len(rows) > 0 {
			key.Counter.ExcludePresets(c.getTarget(), rows)
		}
	}
}

// recordGeneratedKeys lets markHookModifiedKeys tell generated keys from those that a hook has set.
func (c *createState) recordGeneratedKeys() {
	if !c.model.hasHooks {
		return
	}
	c.generated = map[*field.Field][]string{}
	for _, key := range c.Keys {
		if key.AnyGenerated() {
			c.generated[key.Field] = c.listIdentities(key)
		}
	}
}

func (c *createState) listIdentities(key statement.Key) []string {
	identities := make([]string, len(c.Rows))
	for i := range c.Rows {
		identities[i] = statement.Identity(c.Value(i, key))
	}
	return identities
}

// markHookModifiedKeys makes the keys that a hook has changed the caller's.
func (c *createState) markHookModifiedKeys() {
	for _, key := range c.Keys {
		for i, identity := range c.generated[key.Field] {
			key.Generated[i] = key.Generated[i] && identity == statement.Identity(c.Value(i, key))
		}
	}
}
