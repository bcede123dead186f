package idgen_test

import (
	"fmt"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func tableOf(n int64) string { return fmt.Sprintf("orders_%02d", n%4) }

// openShards returns a database with the plugin and four tables of a model.
func openShards(model any) (*gorm.DB, *idgen.Plugin) {
	db, ids := openDB(), idgen.New(segment.New(openDB()))
	check(db.Use(ids))
	for n := range int64(4) {
		check(db.Table(tableOf(n)).AutoMigrate(model))
	}
	return db, ids
}

// Whatever chooses the table, Table or a scope, the keys come from one sequence.
func Example_tablesAndScopes() {
	type Order struct {
		ID     int64 `idgen:"segment,prefix=order"`
		UserID int64
	}
	db, ids := openShards(&Order{})
	defer ids.Close()
	ofUser := func(id int64) func(*gorm.DB) *gorm.DB {
		return func(db *gorm.DB) *gorm.DB { return db.Table(tableOf(id)) }
	}

	a, b := Order{UserID: 10}, Order{UserID: 11}
	check(db.Table(tableOf(a.UserID)).Create(&a).Error)
	check(db.Scopes(ofUser(b.UserID)).Create(&b).Error)
	fmt.Println(a.ID, b.ID)
	// Output: 1 2
}

// To route by the key itself, fill it first.
func ExampleFill() {
	type Order struct {
		ID int64 `idgen:"segment,prefix=order"`
	}
	db, ids := openShards(&Order{})
	defer ids.Close()

	orders := make([]Order, 3)
	check(idgen.Fill(db, orders))
	for _, order := range orders {
		check(db.Table(tableOf(order.ID)).Create(&order).Error)
		fmt.Println(order.ID, "is in", tableOf(order.ID))
	}
	// Output:
	// 1 is in orders_01
	// 2 is in orders_02
	// 3 is in orders_03
}

// With shard and shards, an order's own key and its user's lead to the same table.
func Example_findFromEitherKey() {
	type Order struct {
		ID     int64 `idgen:"segment,prefix=order,shard=UserID,shards=4"`
		UserID int64
	}
	db, ids := openShards(&Order{})
	defer ids.Close()
	order := Order{UserID: 43}
	check(db.Table(tableOf(order.UserID)).Create(&order).Error)

	var byKey, byUser Order
	check(db.Table(tableOf(order.ID)).First(&byKey, order.ID).Error)
	check(db.Table(tableOf(43)).First(&byUser, "user_id = ?", 43).Error)
	fmt.Println(byKey, byUser)
	// Output: {3 43} {3 43}
}

// dbresolver may be registered before or after idgen.
func Example_dbresolver() {
	type Order struct {
		ID int64 `idgen:"segment,prefix=order"`
	}
	db, ids := openDB(), idgen.New(segment.New(openDB()))
	defer ids.Close()
	check(db.Use(ids))
	check(db.Use(dbresolver.
		Register(dbresolver.Config{Sources: []gorm.Dialector{sqlite.Open(":memory:")}}, "east").
		Register(dbresolver.Config{Sources: []gorm.Dialector{sqlite.Open(":memory:")}}, "west")))

	for _, region := range []string{"east", "west"} {
		source := db.Clauses(dbresolver.Use(region)).Session(&gorm.Session{})
		check(source.Exec("CREATE TABLE orders (id INTEGER PRIMARY KEY)").Error)
		var order Order
		check(source.Create(&order).Error)
		fmt.Println(region, order.ID)
	}
	// Output:
	// east 1
	// west 2
}
