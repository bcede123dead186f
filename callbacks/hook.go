package callbacks

import (
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/upsert"
)

// An afterAssigner is a model that derives other fields from its keys.
type afterAssigner interface {
	AfterAssign(tx *gorm.DB) error
}

func (c *createState) runsAfterAssign() bool {
	return c.model.hasAfterAssign && !c.Stmt.SkipHooks && c.HoldsModels()
}

// runAfterAssign calls the hook of each of the rows with these indexes, if all of its keys are set.
func (c *createState) runAfterAssign(indexes []int) error {
	// MySQL goes on in autocommit mode if the hook ignores a deadlock, which has taken the numbers back.
	isVerified := c.numbering != nil && c.getTransactionSQL().EndsTransactionsSilently
	marker := newSavepointName()
	if isVerified {
		if err := execute(c.Stmt.Context, c.Stmt.ConnPool, setSavepoint+marker); err != nil {
			return err
		}
	}
	tx := c.DB.Session(&gorm.Session{NewDB: true})
	for _, i := range indexes {
		if err := c.callAfterAssign(tx, c.Rows[i]); err != nil {
			return err
		}
	}
	if isVerified {
		return c.executeOnSavepoint(c.Stmt.Context, c.Stmt.ConnPool, releaseSavepoint+marker)
	}
	return nil
}

func (c *createState) callAfterAssign(tx *gorm.DB, row statement.Row) error {
	var identities []string
	for _, key := range c.model.keys {
		cell := row.Get(c.Stmt.Context, key.Schema)
		if statement.IsEmpty(cell) {
			return nil
		}
		identities = append(identities, statement.Identity(cell))
	}
	if !row.Value().CanAddr() {
		return wrapError(c.Model.Name, fmt.Errorf("%w (pass a pointer, so that AfterAssign can change the row)", gorm.ErrInvalidValue))
	}
	hook, _ := reflect.TypeAssert[afterAssigner](row.Value().Addr())
	if err := hook.AfterAssign(tx); err != nil {
		return err
	}
	for k, key := range c.model.keys {
		if statement.Identity(row.Get(c.Stmt.Context, key.Schema)) != identities[k] {
			return wrapError(key.Name, fmt.Errorf("%w: AfterAssign has changed the key (put the derived text into another field)", gorm.ErrInvalidData))
		}
	}
	return nil
}

// runAfterAssignOfCreate precedes the INSERT. A row that an upsert is going to update first gets the
// stored keys, or the hook would derive text from keys that no row has.
func (c *createState) runAfterAssignOfCreate() error {
	if !c.runsAfterAssign() {
		return nil
	}
	keys := slices.DeleteFunc(slices.Clone(c.Keys), func(key statement.Key) bool { return key.IsGapless() || !key.AnyGenerated() })
	if upsert.Is(c.Stmt) && !c.DB.DryRun && len(keys) > 0 {
		if _, err := upsert.KeepNumbers(&c.Batch, c.getTable(), keys); err != nil {
			return wrapError(c.Model.Name, err)
		}
	}
	return c.runAfterAssign(c.listRowIndexes())
}
