// Telemetry generates a UUID with the plugin of otelidgen, and prints its length. It needs no SQL driver, so
// go get of otelidgen alone provides all of its imports.
package main

import (
	"errors"
	"fmt"
	"log"

	"gorm.io/gorm"
	"gorm.io/gorm/utils/tests"

	"github.com/gorm-idgen/idgen/otelidgen"
)

type Token struct {
	ID string `idgen:"uuid"`
}

func main() {
	db, err := gorm.Open(tests.DummyDialector{}, &gorm.Config{DryRun: true})
	if err != nil {
		log.Fatal(err)
	}
	ids := otelidgen.New()
	var token Token
	if err := errors.Join(db.Use(ids), db.Create(&token).Error, ids.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(token.ID))
}
