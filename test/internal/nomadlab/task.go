package nomadlab

import (
	"log"
	"net/http"
	"os"
)

// envListen holds the address that a task serves HTTP on.
const envListen = "NOMADLAB_LISTEN"

// A job's task is this binary again, so that there is nothing else to build. It
// never reaches main.
func init() {
	if address := os.Getenv(envListen); address != "" {
		log.Fatal(http.ListenAndServe(address, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	}
}
