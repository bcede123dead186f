// Segmentonly is a program that uses one strategy. A test checks what it links.
package main

import (
	"log"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func main() { log.Print(idgen.New(segment.New()).Close()) }
