package callbacks

import (
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/routing"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/upsert"
)

// A create of a model with ShardTableName takes all its keys at once, with a sample table for their
// columns. Then the insert step runs once for each table.

// runOnSampleTable calls work, for a sharded model with the statement on a sample table.
func (c *createState) runOnSampleTable(work func() error) error {
	if c.router == nil {
		return work()
	}
	table, err := c.router.FindSampleTable(c.DB)
	if err != nil {
		return wrapError(c.Model.Name, err)
	}
	defer routing.UseTable(c.Stmt, table)()
	return work()
}

// setRouter makes the statement's lookups go to the table of each row. router may be nil.
func (c *createState) setRouter(router *routing.Router) {
	c.router, c.target.IsSharded, c.SplitByTable = router, router != nil, nil
	if router != nil {
		c.SplitByTable = c.splitByTable
	}
}

// splitByTable implements statement.Batch.SplitByTable.
func (c *createState) splitByTable(indexes []int, visit func(indexes []int) error) error {
	indexes = slices.DeleteFunc(slices.Clone(indexes), func(i int) bool { return !c.hasPrimaryKey(c.Rows[i]) })
	groups, err := c.router.GroupRows(c.Stmt.Context, statement.SelectIndexes(c.Rows, indexes))
	for i := 0; err == nil && i < len(groups); i++ {
		restore := routing.UseTable(c.Stmt, groups[i].Table)
		err = visit(statement.SelectIndexes(indexes, groups[i].Indexes))
		restore()
	}
	return err
}

// checkShardedUpsert refuses an upsert that would miss its conflicting row in another table.
func (c *createState) checkShardedUpsert() error {
	if c.router == nil || !upsert.Is(c.Stmt) || c.IsAssociation() || c.DB.DryRun {
		return nil
	}
	onConflict, _ := c.Stmt.Clauses[statement.OnConflict].Expression.(clause.OnConflict)
	if err := c.router.CheckAssignments(onConflict.DoUpdates); err != nil {
		return wrapError(c.Model.Name, err)
	}
	index, err := upsert.FindCrossShardIndex(&c.Batch, c.getTable())
	if err == nil && index != nil {
		err = fmt.Errorf("%w: the unique index on (%s) holds for each table only, and a new key may lead to another table than that of the conflicting row "+
			"(look that row up and set its key, or add the shard= field to the index)", gorm.ErrInvalidData, strings.Join(index.Columns, ", "))
	}
	return wrapError(c.Model.Name, err)
}

// groupByTable follows the last key. Several INSERTs need a transaction or a savepoint.
func (c *createState) groupByTable() (err error) {
	if c.groups, err = c.router.GroupRows(c.Stmt.Context, c.Rows); err != nil {
		return wrapError(c.Model.Name, err)
	}
	if len(c.groups) == 1 || c.numbering != nil || c.DB.DryRun {
		return nil
	}
	return c.runNumbering(func() error { return nil })
}

// insertIntoShards wraps gorm:create.
func insertIntoShards(create func(*gorm.DB)) func(*gorm.DB) {
	return func(db *gorm.DB) {
		c, _ := db.Statement.Clauses[stateClause].Expression.(*createState)
		if c == nil || c.Stmt != db.Statement || c.router == nil || db.Error != nil {
			create(db)
			return
		}
		rollBackOnPanic(func(*gorm.DB) {
			routing.RunForEachGroup(db, c.Rows, c.groups, true, func(group routing.Group) { _ = db.AddError(c.insertGroup(group, create)) })
		})(db)
	}
}

func (c *createState) insertGroup(group routing.Group, create func(*gorm.DB)) error {
	part := &createState{model: c.model, target: field.Target{DB: c.DB, Model: c.Model, IsNested: c.target.IsNested}, isPart: len(c.groups) > 1}
	part.SelectRows(&c.Batch, group.Indexes)
	defer part.Restore()
	if err := part.prepareInsert(); err != nil {
		c.Stmt.Schema = c.Model
		return err
	}
	create(c.DB)
	err := part.settleInsert()
	if err == nil && c.numbering != nil {
		err = part.checkUpsertStoredNumbers(c.numbering, group.Indexes)
	}
	if err != nil || c.hasFailed() {
		part.getTarget().RecordFailure()
		c.router.ForgetSampleTables()
	}
	return err
}
