from crawlkit.cmdline import execute

if __name__ == "__main__":
    execute()
