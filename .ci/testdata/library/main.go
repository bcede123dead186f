// Library inserts a row into store.db in the working directory, and prints its generated key.
package main

import (
	"errors"
	"fmt"
	"log"

	"github.com/glebarez/sqlite"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

type Order struct {
	ID string `idgen:"segment,prefix=installed,start=1000,format=ORD-%04d"`
}

func main() {
	db, err := gorm.Open(sqlite.Open("store.db"))
	if err != nil {
		log.Fatal(err)
	}
	ids := idgen.New(segment.New(db))
	var order Order
	if err := errors.Join(db.Use(ids), db.AutoMigrate(&order), db.Create(&order).Error, ids.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(order.ID)
}
