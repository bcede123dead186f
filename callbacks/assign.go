package callbacks

import (
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/format"
	"github.com/gorm-idgen/idgen/internal/statement"
)

// An assignment is one call of AssignKeys. While it runs, the caller's structs hold the stored columns,
// so the steps of a create and the hook see the stored rows. Afterwards only what was written stays.
type assignment struct {
	*createState
	stored   []reflect.Value   // the struct that was read for each row
	original [][]reflect.Value // for each row, the caller's value of each field of listColumns
	written  [][]*schema.Field // for each row, the fields to save
	repeats  []repeatedRow
}

// A repeatedRow is a second struct for the stored row with an index.
type repeatedRow struct {
	statement.Row
	index int
}

// AssignKeys fills tagged fields of stored rows.
func (ch *Chain) AssignKeys(db *gorm.DB, value any, names []string) error {
	c, err := ch.newValueState(db, "AssignKeys", value, names)
	if err != nil || len(c.Rows) == 0 {
		return err
	}
	c.isStored = true
	if slices.ContainsFunc(c.Rows, func(row statement.Row) bool { return !c.hasPrimaryKey(row) }) {
		return wrapError(c.Model.Name, fmt.Errorf("%w: AssignKeys finds a stored row by it", gorm.ErrPrimaryKeyRequired))
	}
	for _, key := range c.Keys {
		if !key.IsGapless() {
			continue
		}
		if err := key.Counter.GetTransactional().Prepare(c.DB); err != nil {
			return wrapError(key.Name, err)
		}
	}
	if err := c.prepareTable(); err != nil {
		return err
	}
	a, isSaved := &assignment{createState: c}, false
	defer func() {
		a.restoreColumns(isSaved)
		c.refreshSnapshots()
	}()
	err = c.runInTransaction(a.assignKeys)
	isSaved = err == nil
	return err
}

// assignKeys locks the rows, and then the counters.
func (a *assignment) assignKeys() error {
	a.restoreColumns(false) // after an earlier attempt
	a.getTable().TakeWriteLock()
	if err := a.readStoredRows(lockForUpdate); err != nil {
		return wrapError(a.Model.Name, err)
	}
	a.dropRepeatedRows()
	if err := a.loadStoredInputs(); err != nil {
		return err
	}
	if err := a.fillAfterHooks(); err != nil {
		return err
	}
	if err := a.takeNumbers(); err != nil {
		return err
	}
	if err := a.findWrittenColumns(); err != nil {
		return err
	}
	err := a.updateRows()
	if err != nil {
		a.getTarget().RecordFailure()
	}
	return wrapError(a.Model.Name, err)
}

// listColumns returns the fields that are read. Only the hook can depend on all of them.
func (a *assignment) listColumns() (columns []*schema.Field) {
	for _, name := range a.Model.DBNames {
		f := a.Model.FieldsByDBName[name]
		isUsed := slices.ContainsFunc(a.Keys, func(key statement.Key) bool { return key.Schema == f || slices.Contains(key.Inputs(), f) })
		if f.PrimaryKey || isUsed || f.Readable && a.runsAfterAssign() {
			columns = append(columns, f)
		}
	}
	return columns
}

func (a *assignment) dropRepeatedRows() {
	indexes := make(map[string]int, len(a.Rows))
	var rows []statement.Row
	var stored []reflect.Value
	for i, row := range a.Rows {
		primaryKey := a.formatPrimaryKey(statement.NewRow(a.stored[i]))
		if index, isRepeated := indexes[primaryKey]; isRepeated {
			a.repeats = append(a.repeats, repeatedRow{row, index})
			continue
		}
		indexes[primaryKey] = len(rows)
		rows, stored = append(rows, row), append(stored, a.stored[i])
	}
	a.Rows, a.stored = rows, stored
	for k := range a.Keys {
		a.Keys[k].Generated = make([]bool, len(rows))
	}
}

// loadColumns copies the stored value into each field that shouldLoad selects.
func (a *assignment) loadColumns(shouldLoad func(f *schema.Field, cell reflect.Value) bool) {
	ctx, columns := a.Stmt.Context, a.listColumns()
	for i, row := range a.Rows {
		if i == len(a.original) {
			a.original = append(a.original, make([]reflect.Value, len(columns)))
		}
		for j, f := range columns {
			cell := row.Get(ctx, f)
			if !a.original[i][j].IsValid() {
				a.original[i][j] = reflect.New(f.FieldType).Elem()
				a.original[i][j].Set(cell)
			}
			if shouldLoad(f, cell) {
				cell.Set(f.ReflectValueOf(ctx, a.stored[i]))
			}
		}
	}
}

func (c *createState) isKey(f *schema.Field) bool {
	return slices.ContainsFunc(c.Keys, func(key statement.Key) bool { return key.Schema == f })
}

// loadStoredInputs fails if a struct that needs a key has unsaved inputs that would choose another counter.
func (a *assignment) loadStoredInputs() error {
	a.loadColumns(func(f *schema.Field, cell reflect.Value) bool { return a.isKey(f) || statement.IsEmpty(cell) })
	unsaved := make([][]field.Row, len(a.Keys))
	for k, key := range a.Keys {
		unsaved[k], _, _ = a.readRows(key, emptyRows) // the stored inputs decide whether there is an error
	}
	a.loadColumns(func(*schema.Field, reflect.Value) bool { return true })
	for k, key := range a.Keys {
		stored, _, _ := a.readRows(key, emptyRows)
		clear(key.Generated)
		for i := range min(len(stored), len(unsaved[k])) {
			isSame, err := key.HasSameInputs(a.getTarget(), stored[i], unsaved[k][i])
			if err == nil && !isSame {
				err = fmt.Errorf("%w: the value has another scope, period or input than its stored row (save it first)", gorm.ErrInvalidData)
			}
			if err != nil {
				return wrapError(key.Name, err)
			}
		}
	}
	return nil
}

// findWrittenColumns lists the new keys of each row, runs its hook, and adds the columns that this changes.
func (a *assignment) findWrittenColumns() error {
	a.written = make([][]*schema.Field, len(a.Rows))
	var numbered []int
	for i := range a.Rows {
		for _, key := range a.Keys {
			if key.Generated[i] {
				a.written[i] = append(a.written[i], key.Schema)
			}
		}
		if len(a.written[i]) > 0 {
			numbered = append(numbered, i)
		}
	}
	if !a.runsAfterAssign() || len(numbered) == 0 {
		return nil
	}
	columns, before := a.listColumns(), map[int][]string{}
	identify := func(i int) (identities []string) {
		for _, f := range columns {
			// A value that database/sql cannot convert, such as a slice, may still suit the driver.
			argument := a.Argument(i, f)
			if value, err := format.GetDriverValue(reflect.ValueOf(argument)); err == nil {
				argument = value
			}
			identities = append(identities, fmt.Sprintf("%#v", argument))
		}
		return identities
	}
	for _, i := range numbered {
		before[i] = identify(i)
	}
	if err := a.runAfterAssign(numbered); err != nil {
		return err
	}
	for _, i := range numbered {
		for j, identity := range identify(i) {
			if identity != before[i][j] && !columns[j].PrimaryKey {
				a.written[i] = append(a.written[i], columns[j])
			}
		}
	}
	return nil
}

// restoreColumns gives the structs the caller's values again. With isSaved, their keys and the
// columns that were written keep the stored ones.
func (a *assignment) restoreColumns(isSaved bool) {
	ctx, columns := a.Stmt.Context, a.listColumns()
	isKept := func(i int, f *schema.Field) bool { return isSaved && (a.isKey(f) || slices.Contains(a.written[i], f)) }
	for _, repeat := range a.repeats {
		for _, f := range columns {
			if isKept(repeat.index, f) {
				repeat.Set(ctx, f, a.Rows[repeat.index].Get(ctx, f))
			}
		}
	}
	for i, original := range a.original {
		for j, f := range columns {
			if !isKept(i, f) {
				a.Rows[i].Set(ctx, f, original[j])
			}
		}
	}
	a.original = nil
}
