package main

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

type (
	order struct {
		ID int64 `idgen:"bench"`
		Payload
		Items []item `gorm:"constraint:-"`
	}
	item struct {
		ID      int64 `idgen:"bench"`
		OrderID int64
	}
	account struct {
		ID    int64 `idgen:"bench"`
		Login int64 `gorm:"unique"`
	}

	// These get their tag from textTags.
	textOrder struct {
		ID string `gorm:"size:36"`
		Payload
		Items []textItem `gorm:"foreignKey:OrderID;constraint:-"`
	}
	textItem struct {
		ID      string `gorm:"size:36"`
		OrderID string `gorm:"size:36"`
		UserID  int64
	}
	textAccount struct {
		ID     string `gorm:"size:36"`
		Login  int64  `gorm:"unique"`
		UserID int64
	}
)

// users is how many values of UserID the rows of a call have between them.
const users = 16

var textTags = []struct{ label, tag string }{
	{"`uuid`", "uuid"},
	{"`ulid`", "ulid"},
	{"`typeid`", "typeid,prefix=user"},
	{"`gapless` by scope and year", "gapless,prefix=bench,scope=UserID,format=<scope>-<yyyy>-%09d"},
	{"`segment` by scope and day", "segment,prefix=bench,scope=UserID,format=<scope>-<yyyyMMdd>-%09d"},
}

// A workload is a database with three models. Without the plugin, keys are set before the timing.
type workload struct {
	db                   *gorm.DB
	preset               bool
	order, item, account reflect.Type
}

func (s stores) workload(preset bool, models []any) workload {
	return workload{s.database(nil, s.largeStatements(), models...), preset,
		reflect.TypeOf(models[0]).Elem(), reflect.TypeOf(models[1]).Elem(), reflect.TypeOf(models[2]).Elem()}
}

func (w workload) rows(model reflect.Type, n int) reflect.Value {
	rows := reflect.MakeSlice(reflect.SliceOf(model), n, n)
	for i := range n {
		row, serial := rows.Index(i), presets.Add(1)
		if model == w.account {
			row.Field(1).SetInt(serial)
		}
		if user := row.FieldByName("UserID"); user.IsValid() {
			user.SetInt(serial % users)
		}
		if key := row.Field(0); w.preset && key.CanInt() {
			key.SetInt(serial)
		} else if w.preset {
			key.SetString(fmt.Sprintf("%036d", serial))
		}
	}
	return rows
}

// A form prepares one call on so many rows.
type form struct {
	name    string
	prepare func(w workload, rows int) func() *gorm.DB
}

var forms = []form{
	{"`Create`", func(w workload, n int) func() *gorm.DB {
		rows := w.rows(w.order, n).Interface()
		return func() *gorm.DB { return w.db.Create(rows) }
	}},
	{"`CreateInBatches`", func(w workload, n int) func() *gorm.DB {
		rows := w.rows(w.order, n).Interface()
		return func() *gorm.DB { return w.db.CreateInBatches(rows, 1000) }
	}},
	{"Maps", func(w workload, n int) func() *gorm.DB {
		keys, rows, model := w.rows(w.order, n), make([]map[string]any, n), reflect.New(w.order).Interface()
		for i := range rows {
			if rows[i] = map[string]any{"user_id": keys.Index(i).FieldByName("UserID").Int(), "note": ""}; w.preset {
				rows[i]["id"] = keys.Index(i).Field(0).Interface()
			}
		}
		if w.preset && *postgres { // where GORM alone would append the returned rows to the list, and panic
			return func() *gorm.DB { return w.db.Table(w.db.NamingStrategy.TableName(w.order.Name())).Create(rows) }
		}
		return func() *gorm.DB { return w.db.Model(model).Create(rows) }
	}},
	{"Has-many", func(w workload, n int) func() *gorm.DB {
		parent := w.rows(w.order, 1).Index(0)
		parent.FieldByName("Items").Set(w.rows(w.item, n))
		return func() *gorm.DB { return w.db.Create(parent.Addr().Interface()) }
	}},
	{"Upsert", func(w workload, n int) func() *gorm.DB {
		rows := w.rows(w.account, n).Interface()
		return func() *gorm.DB { return w.db.Clauses(clause.OnConflict{DoNothing: true}).Create(rows) }
	}},
}

// side has all callers make calls of so many rows.
func (f form) side(w workload, rows int) side {
	all := together(*callers, func(n int) func() {
		calls := make([]func() *gorm.DB, n)
		for i := range calls {
			calls[i] = f.prepare(w, rows)
		}
		return func() {
			for _, call := range calls {
				check(call().Error)
			}
		}
	})
	return func(n int) func() {
		if rows > 100 { // or the tables would outgrow the buffer pool
			for _, model := range []reflect.Type{w.order, w.item, w.account} {
				check(w.db.Exec("TRUNCATE ?", clause.Table{Name: w.db.NamingStrategy.TableName(model.Name())}).Error)
			}
		}
		return all(n)
	}
}

// interfaces prints, for each of the sizes, the ratio of each form to the same call with its
// keys already set, and the time for a key of Fill and NextN. Several callers share the rows of a large size.
func (s stores) interfaces() {
	columns := []string{"Tag"}
	for _, f := range forms {
		columns = append(columns, f.name)
	}
	header(append(columns, "`Fill`", "`NextN`")...)
	for _, v := range variants {
		if selected.MatchString(v.label) {
			models, ids := []any{&order{}, &item{}, &account{}}, s.lagging(v)
			s.sweep("`"+v.label+"`", ids, must(ids.Sequence("bench")), s.workload(false, models), s.workload(true, models))
		}
	}
	for _, text := range textTags {
		if !selected.MatchString(text.label) {
			continue
		}
		models := []any{&textOrder{}, &textItem{}, &textAccount{}}
		ours := s.workload(false, models)
		ids := idgen.New(gapless.New(ours.db), segment.New(s.sql.NewDatabase(&t).Open(&t)))
		for _, model := range models {
			check(ids.Tag(model, "ID", text.tag))
		}
		s.sweep(text.label, ids, nil, ours, s.workload(true, models))
	}
}

// lagging opens a variant with the delay of the flag. Without one it spares the proxy's own cost.
func (s stores) lagging(v variant) *idgen.Plugin {
	if *lag == 0 {
		return s.open(v, s.redis.Addr, s.sql.Addr)
	}
	ids, delay := s.delayed(v)
	delay(*lag)
	return ids
}

func (s stores) sweep(label string, ids *idgen.Plugin, seq *idgen.Sequence, ours, theirs workload) {
	check(ours.db.Use(ids))
	cells := []string{label}
	for _, f := range forms { // so that no timing has the first use of a scope
		check(f.prepare(ours, users)().Error)
	}
	add := func(measure func(p pace, rows int) string) {
		var values []string
		for size := range strings.SplitSeq(*sizes, ",") {
			if rows := must(strconv.Atoi(size)); rows < 10_000 {
				values = append(values, measure(quick, rows))
			} else {
				values = append(values, measure(pace{rounds: 3}, rows / *callers))
			}
		}
		cells = append(cells, strings.Join(values, " / "))
	}
	for _, f := range forms {
		add(func(p pace, rows int) string {
			ratio, _, _ := p.compare(f.side(ours, rows), f.side(theirs, rows))
			return fmt.Sprintf("%.2f", ratio)
		})
	}
	fill := form{prepare: func(w workload, n int) func() *gorm.DB {
		rows := w.rows(w.order, n).Interface()
		return func() *gorm.DB {
			check(idgen.Fill(w.db, rows))
			return w.db
		}
	}}
	if strings.Contains(label, "gapless") { // which Fill leaves to the create
		cells = append(cells, "")
	} else {
		add(func(p pace, rows int) string { return duration(p.cost(fill.side(ours, rows)) / float64(*callers*rows)) })
	}
	if seq == nil {
		cells = append(cells, "")
	} else {
		add(func(p pace, rows int) string {
			return duration(p.cost(together(*callers, nextN(seq, rows))) / float64(*callers*rows))
		})
	}
	line(cells...)
	check(errors.Join(ids.Close(), testenv.Pool(&t, ours.db).Close(), testenv.Pool(&t, theirs.db).Close()))
}
