// Package callbacks is all that idgen knows about GORM's create chain: rows come in, keys are set.
// It knows no strategy. Programs use package idgen and do not need this one.
//
// A create fills the empty keys (fill.go, and gapless.go for numbers that lock a counter), gets them
// into the table (insert.go), corrects those that the table did not take, and clears them after a
// failure (state.go).
//
// It keeps one rule: after a create returns nil, the key in the caller's value is the key of its
// row, or zero if the row was skipped, and no other row was harmed.
package callbacks

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/catalog"
	"github.com/gorm-idgen/idgen/internal/dialect"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/gormcompat"
	"github.com/gorm-idgen/idgen/internal/statement"
	"github.com/gorm-idgen/idgen/internal/txtrack"
	"github.com/gorm-idgen/idgen/strategies"
)

const (
	beginCallback      = "gorm:begin_transaction"
	savepointsCallback = "idgen:savepoints"
)

// Binder turns the tag of a field into the pipeline that fills it.
type Binder func(field *schema.Field, tag string) (*field.Field, error)

// Chain fills keys on any number of databases.
type Chain struct {
	bind          Binder
	added         addedTags
	transactional []gormbackend.TransactionalCounter
	tracker       *txtrack.Tracker
	validated     sync.Map // the type of each model that Validate has met to its validatedModel
}

// New returns a chain that calls bind for each tagged field that it meets. transactional is the
// stores of the gapless strategies that bind can choose.
func New(bind Binder, transactional []gormbackend.TransactionalCounter) *Chain {
	return &Chain{
		bind: bind, transactional: transactional, tracker: txtrack.New(),
		added: addedTags{byType: map[reflect.Type]map[string]string{}, used: map[reflect.Type]bool{}},
	}
}

// Register adds the callbacks to db. If db has those of an earlier chain, as after a test with
// idgentest, it redirects them to ch, because a wrapper cannot be removed from under later ones.
func (ch *Chain) Register(db *gorm.DB) (err error) {
	cache := gormcompat.Cache(db)
	cached, hasCallbacks := cache.LoadOrStore(db.Callback(), ch.modelsOf(db))
	ms, _ := cached.(*models)
	if hasCallbacks {
		cache.Delete(ms.chain)
		*ms = models{chain: ch, namer: db.NamingStrategy}
		cache.Store(ch, ms)
	} else {
		err = ms.registerCallbacks(db)
	}
	for _, counters := range ch.transactional {
		counters.AddDatabase(db, false)
	}
	needsTracking := len(ch.transactional) > 0 || dialect.Named(db.Name()) == dialect.SQLite
	if !needsTracking || db.Callback().Raw().Get(savepointsCallback) != nil {
		return err
	}
	return errors.Join(err, ms.registerTracking(db))
}

// registerCallbacks adds the callbacks that every database needs. Like those of registerTracking, they
// must read ms.chain at each call.
func (ms *models) registerCallbacks(db *gorm.DB) error {
	create, update := db.Callback().Create(), db.Callback().Update()
	// After routing plugins, and if possible while the statement holds no connection. GORM would
	// put a callback last, silently, if it were placed before one that does not exist.
	first, err := "gorm:before_create", error(nil)
	if begin, collect := create.Get(beginCallback), newCallback((*createState).finishDeferred); begin != nil {
		// As one callback, so that no other can come between and find the keys missing.
		first, err = beginCallback, create.Replace(beginCallback, func(db *gorm.DB) {
			begin(db)
			collect(db)
		})
	}
	err = errors.Join(err,
		create.Before(first).Register("idgen:fill", ms.beginCreate),
		create.Before("gorm:save_before_associations").Register("idgen:associations", ms.zeroEmptyKeys),
		update.Before("gorm:save_before_associations").Register("idgen:associations", ms.zeroEmptyKeys),
		// After("*") sorts it behind the callbacks that are registered later, which may set its inputs.
		create.Before("gorm:create").After("*").Register("idgen:insert", rollBackOnPanic(newCallback((*createState).insert))),
		create.Before("gorm:save_after_associations").Register("idgen:settle", newCallback((*createState).reconcileKeys)),
		create.Register("idgen:undo", newCallback((*createState).restoreStatement)),
	)
	err = errors.Join(err, wrapCallback(update, "gorm:update", ms.omitManualKeys), ms.registerRouting(db))
	if update.Get(beginCallback) != nil {
		err = errors.Join(err,
			update.Before(beginCallback).Register("idgen:reserve", ms.beginUpdate),
			update.Register("idgen:drop_predictions", dropPredictions),
			create.Register("idgen:drop_predictions", dropPredictions),
		)
	}
	return err
}

// registerTracking adds the callbacks that follow revocable keys beyond their own INSERT.
func (ms *models) registerTracking(db *gorm.DB) error {
	all := db.Callback()
	var err error
	if dialect.Named(db.Name()) == dialect.SQLite {
		err = wrapCallback(all.Create(), "gorm:create", func(create func(*gorm.DB)) func(*gorm.DB) {
			return func(db *gorm.DB) { ms.chain.trackRowIDs(create)(db) }
		})
	}
	return errors.Join(err,
		all.Update().Before("gorm:before_update").Register("idgen:guard", ms.guardWrite),
		all.Delete().Before("gorm:before_delete").Register("idgen:guard", ms.guardWrite),
		all.Query().Before("gorm:preload").Register("idgen:loaded", ms.forgetLoaded),
		all.Raw().Register(savepointsCallback, func(db *gorm.DB) { ms.chain.observeExec(db) }),
		wrapCallbacks(all.Create(), "before_create", "save_before_associations", "create", "save_after_associations", "after_create"),
		wrapCallbacks(all.Update(), "before_update", "save_before_associations", "update", "save_after_associations", "after_update"),
		wrapCallbacks(all.Delete(), "before_delete", "delete_before_associations", "delete", "after_delete"),
	)
}

// A processor is one of GORM's chains of callbacks, whose type is not exported.
type processor interface {
	Get(name string) func(*gorm.DB)
	Replace(name string, callback func(*gorm.DB)) error
}

// wrapCallbacks applies rollBackOnPanic to those of GORM's callbacks that run the user's code.
func wrapCallbacks(p processor, names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, wrapCallback(p, "gorm:"+name, rollBackOnPanic))
	}
	return err
}

func wrapCallback(p processor, name string, wrap func(func(*gorm.DB)) func(*gorm.DB)) error {
	if callback := p.Get(name); callback != nil {
		return p.Replace(name, wrap(callback))
	}
	return nil
}

// Fill sets the empty keys of value without inserting it.
func (ch *Chain) Fill(db *gorm.DB, value any) error {
	db = copyStatement(db)
	db.Statement.Dest, db.Statement.ReflectValue = value, reflect.Value{}
	if db.Statement.Model == nil {
		db.Statement.Model = value
	}
	if err := db.Statement.Parse(db.Statement.Model); err != nil {
		return wrapError("Fill needs a model", err)
	}
	c, err := ch.modelsOf(db).newCreateState(db)
	if c != nil {
		if err = c.runOnSampleTable(c.fillAfterHooks); err != nil {
			c.Clear()
		}
	}
	return err
}

// Validate checks the tags of a model and of those that its associations reach.
func (ch *Chain) Validate(db *gorm.DB, value any) error {
	stmt := gorm.Statement{DB: db}
	if err := stmt.Parse(value); err != nil {
		return wrapError("Validate needs a model", err)
	}
	var mistakes []error
	for _, s := range related(stmt.Schema) {
		m := ch.modelsOf(db).get(s)
		mistakes = append(mistakes, m.err)
		if m.err != nil || len(m.keys) == 0 {
			continue
		}
		ch.validated.Store(s.ModelType, validatedModel{db.Session(&gorm.Session{NewDB: true}), m})
		for _, key := range m.keys {
			if key.IsGapless() {
				key.Counter.GetTransactional().AddDatabase(db, true)
			}
			if key.Counter != nil {
				key.Counter.AddTables(catalog.ParseName(s.Table))
			}
		}
	}
	return errors.Join(mistakes...)
}

type validatedModel struct {
	db    *gorm.DB
	model *model
}

// CheckTables fits the fields of the validated models to their own tables, so that the first
// reservation knows their capacity, and reports what the first create would.
func (ch *Chain) CheckTables(ctx context.Context) (errs error) {
	ch.validated.Range(func(modelType, value any) bool {
		validated, _ := value.(validatedModel)
		db := validated.db.WithContext(ctx).Table(validated.model.schema.Table)
		c := &createState{Batch: statement.Batch{DB: db, Stmt: db.Statement, Model: validated.model.schema}, router: ch.modelsOf(db).getRouter(validated.model.schema)}
		c.target = field.Target{DB: db, Model: c.Model, State: new(field.TableState)}
		err := c.runOnSampleTable(func() error { return c.target.Prepare(validated.model.keys) })
		switch {
		case errors.Is(err, strategies.ErrInvalidTag), errors.Is(err, strategies.ErrMisconfigured):
			errs = errors.Join(errs, err)
		case err == nil: // any other error is that of one shard, which the others do not depend on
			ch.validated.Delete(modelType)
		}
		return true
	})
	return errs
}

func wrapError(subject string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("idgen: %s: %w", subject, err)
}
