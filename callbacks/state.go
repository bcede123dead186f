package callbacks

import (
	"reflect"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/routing"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/upsert"
)

// A createState is one create statement on its way through the callbacks.
type createState struct {
	statement.Batch
	model  *model
	target field.Target // whose State is nil until the table matters

	deferred         []func() error            // each sets keys that were requested before BEGIN
	generated        map[*field.Field][]string // before hooks, if those can change it
	discarded        []reflect.Value           // the gapless fields whose rolled-back numbers were emptied
	upsert           *upsert.Upsert            // nil for a plain INSERT
	numbering        *numbering                // nil unless gapless numbers are open
	readReturnedKeys func()                    // nil unless the INSERT returns the keys

	predictions      predictions   // nil unless keys were reserved before the outermost BEGIN
	predictionTarget *field.Target // that reserved them, if not this statement's
	isPrediction     bool          // the state stands in for that of an association's later create

	router *routing.Router // nil unless the rows choose their tables
	groups []routing.Group // of Rows, once they have their keys
	isPart bool            // the state is that of one of several groups

	isStored    bool // the rows are in the table already, and AssignKeys fills them
	isAttempted bool // the keys were on their way into the table
	isInserted  bool // and arrived
	isRevocable bool // in a transaction of the create's own
}

// newCreateState returns nil if the statement inserts no tagged field, and needs no routing.
func (ms *models) newCreateState(db *gorm.DB) (*createState, error) {
	m, router := ms.get(db.Statement.Schema), ms.findRouter(db.Statement)
	if m.err != nil || len(m.keys) == 0 && router == nil {
		return nil, m.err
	}
	c := &createState{model: m, target: field.Target{DB: db, Model: m.schema}}
	c.setRouter(router)
	if err := c.Read(db, m.keys); err != nil || len(c.Rows) == 0 {
		return nil, wrapError(m.schema.Name, err)
	}
	c.target.IsNested = !db.DryRun && gormcompat.InTransaction(db.Statement.ConnPool)
	return c, nil
}

// beginCreate is the first callback.
func (ms *models) beginCreate(db *gorm.DB) {
	if db.Error != nil || db.Statement.Schema == nil {
		return
	}
	c, err := ms.newCreateState(db)
	switch {
	case c != nil:
		err = c.runOnSampleTable(func() error { return c.begin(ms) })
	case err == nil:
		err = ms.reserveAhead(db, nil, db.Statement.ReflectValue)
	}
	_ = db.AddError(err) // it returns what it was given
}

func (c *createState) begin(ms *models) error {
	c.Stmt.Clauses[stateClause] = clause.Clause{Expression: c}
	if c.target.IsNested && c.IsAssociation() {
		stored, _ := c.DB.Get(predictionsSetting)
		c.predictions, _ = stored.(predictions)
	}
	if err := c.fillBeforeBegin(); err != nil {
		return err
	}
	return ms.reserveAhead(c.DB, c, c.Stmt.ReflectValue)
}

// stateClause carries a createState from one callback to the next. Unlike Statement.Settings, clauses
// cost no allocation and are not copied to the statements of associations.
const stateClause = "idgen"

// Build implements clause.Expression. The clause is never part of any SQL.
func (*createState) Build(clause.Builder) {}

// newCallback makes a callback of a later step.
func newCallback(run func(*createState) error) func(*gorm.DB) {
	return func(db *gorm.DB) {
		if c, isCreate := db.Statement.Clauses[stateClause].Expression.(*createState); isCreate && c.Stmt == db.Statement {
			_ = db.AddError(run(c))
		}
	}
}

func (c *createState) hasFailed() bool { return c.DB.Error != nil }

func (c *createState) getTarget() *field.Target {
	if c.target.State == nil {
		c.target.State = loadOrMake(&c.model.tableStates, catalog.IDOf(c.DB), func() *field.TableState { return new(field.TableState) })
	}
	return &c.target
}

// getTable returns the statement's table, on its present connection.
func (c *createState) getTable() *catalog.Table { return c.getTarget().GetTable() }

// settleInsert gives each row the key that it has in the table.
func (c *createState) settleInsert() (err error) {
	defer func() { c.Stmt.Schema = c.Model }()
	if c.readReturnedKeys != nil {
		c.readReturnedKeys()
	}
	switch {
	case c.upsert == nil:
	case !c.hasFailed():
		err = wrapError(c.Model.Name, c.upsert.Settle())
	default:
		if plain := c.upsert.Explain(c.DB.Error); plain != nil {
			c.DB.Error = wrapError(c.Model.Name, plain)
		}
	}
	return err
}

// reconcileKeys runs after the INSERT, before children are saved.
func (c *createState) reconcileKeys() error {
	err := c.settleInsert()
	if err == nil && c.numbering != nil {
		err = c.checkUpsertStoredNumbers(c.numbering, nil)
	}
	if err := c.endNumbering(err); err != nil || c.hasFailed() {
		return err
	}
	c.isInserted = true
	c.isRevocable = c.DB.DryRun || !c.target.IsNested && gormcompat.InTransaction(c.Stmt.ConnPool)
	c.excludePresets()
	return nil
}

// restoreStatement runs last. It takes back the changes to the statement, and after a failure the keys that have no row.
func (c *createState) restoreStatement() error {
	if c.hasFailed() && c.isAttempted && !c.isInserted {
		c.getTarget().RecordFailure()
		if c.predictionTarget != nil {
			c.predictionTarget.RecordFailure()
		}
	}
	// A key without a row would look like the caller's on a retry. And a row without its key would be inserted twice.
	if c.hasFailed() && (!c.isInserted || c.isRevocable) {
		c.Clear()
		c.reinstateDiscarded()
	}
	delete(c.Stmt.Clauses, stateClause)
	c.Restore()
	return nil
}
