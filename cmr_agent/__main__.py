from cmr_agent.agent.cli import main

if __name__ == "__main__":
    main(prog_name="cmr-agent")
