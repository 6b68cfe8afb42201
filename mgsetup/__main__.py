from mgsetup.cli import console

console()
